from markdown_it import MarkdownIt

from kvtune.records.common import Document, Notice
from kvtune.reports.markdown import render_markdown
from kvtune.reports.page import Bullets, Chart, Command, Page, Section, Table


def as_html(*parts, warnings=(), settings=None):
    document = Document(command="replay", settings=settings or {}, warnings=list(warnings))
    text = render_markdown(document, Page("Use arc.", [Section("Why", parts)]))
    return MarkdownIt().enable("table").render(text).replace("\n", "")


def test_the_answer_comes_first_then_warnings_and_the_assumptions_are_folded():
    html = as_html("Because.", warnings=[Notice("a", "Short.")], settings={"tp": 2, "ssd": None})
    shown, folded = html.split("<details><summary>Assumptions</summary>")
    assert shown == (
        "<h2>kvtune replay</h2><p><strong>Use arc.</strong></p>"
        "<h3>Warnings</h3><ul><li>Short.</li></ul><h3>Why</h3><p>Because.</p>"
    )
    assert folded.endswith("<tr><td>tp</td><td>2</td></tr></tbody></table></details>")


def test_details_and_minor_warnings_are_folded_under_the_screen():
    warnings = [Notice("synthetic_trace", "Made up."), Notice("overloaded", "Too much.")]
    document = Document(command="replay", settings={}, warnings=warnings)
    screen, evidence = Section("", ["Shown."]), Section("Why", ["Evidence."])
    page = Page("Use arc.", [screen], [evidence], "m, 2 x h100", stated=["overloaded"])
    html = MarkdownIt().render(render_markdown(document, page)).replace("\n", "")
    assert html.startswith(
        "<h2>kvtune replay</h2><p><strong>Use arc.</strong></p><p>m, 2 x h100</p><p>Shown.</p>"
        "<details><summary>Notes: synthetic trace. Details</summary><h3>Why</h3><p>Evidence.</p>"
        "<h3>Notes</h3><ul><li>Made up.</li><li>Too much.</li></ul></details>"
    )


def test_each_part_keeps_its_kind():
    html = as_html(
        Table(["", "Hit"], [["lru", "5%"]]),
        Bullets(["one", "two"]),
        Command(["--a \\", "--b ```"]),
        Chart([0, 1], [1, 1], "{:.0f}".format, "{:.0f}".format),
    )
    assert '<td>lru</td><td style="text-align:right">5%</td>' in html
    assert "<ul><li>one</li><li>two</li></ul>" in html
    assert '<pre><code class="language-sh">--a \\--b ```</code></pre>' in html
    assert '<pre><code class="language-text">1 |███' in html


def test_a_table_without_a_header_keeps_its_first_row_as_data():
    html = as_html(Table((), [["HBM", "Keep it."]]))
    assert "<th></th><th></th></tr></thead><tbody><tr><td>HBM</td><td>Keep it.</td>" in html
