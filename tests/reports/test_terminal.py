import io

from kvtune.reports.page import Bullets, Chart, Page, Section, Table
from kvtune.reports.terminal import render_page


def drawn(*parts, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    return render_page(Page("answer", [Section("title", parts)]), stream).encode(encoding).decode()


def test_text_is_never_markup_or_an_escape_code():
    text = "[bold]:smile:\x1b[2J"
    output = drawn(text, Bullets([text]), Table([text], [[text]]))
    assert output.count("[bold]:smile:\\x1b[2J") == 4


def test_a_chart_fills_the_area_under_its_curve():
    rows = drawn(Chart([0, 5, 10], [3, 6, 6], "{:.0f}".format, "{:.0f}".format)).splitlines()[3:]
    top, bottom = (row.partition("|")[2] for row in (rows[0], rows[5]))
    assert set(bottom) == {"█"}
    assert top.index("█") == (len(top) + 1) // 2 - len(top) % 2
    assert rows[6].split()[::2] == ["0", "5", "10"]


def test_an_ascii_terminal_gets_ascii():
    assert "###" in drawn(Chart([0, 1], [1, 1], str, str), Table(["a"], [["b"]]), encoding="ascii")
