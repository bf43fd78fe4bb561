"""The HTML reports in Chromium, from local files."""

import re
import shutil

import pytest

from kvtune.reports.html import render_html
from kvtune.reports.pages.retention import retention_page
from kvtune.reports.pages.validation import validation_page
from tests.support.html_reports import MARKUP, retention, validation

OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
# For each chart: whether every series has a mark of some size on the screen.
DRAWN = """[...document.querySelectorAll('.plot')].map(plot => {
    const series = [...plot.querySelectorAll('.cartesianlayer .trace, .cartesianlayer .hm')];
    return series.length === plot.data.length && series.every(s => s.querySelector('path, image'));
})"""


@pytest.fixture
def tab():
    playwright = pytest.importorskip("playwright.sync_api", reason="the dev extra has playwright")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed: apt-get install chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
        browser.close()


@pytest.fixture
def every_chart(kvtune, letters, tmp_path):
    """The page of `recommend` with the other commands' charts added, as plotly is slow to load."""
    documents = ((validation(MARKUP), validation_page), (retention(), retention_page))
    pages = [render_html(document, page_of(document)) for document, page_of in documents]
    trace, path = letters("ABACBA", name="<b>&amp;.jsonl"), tmp_path / "report.html"
    for command, options in {
        "analyze": "",
        "replay": "--policy lru,belady --capacity 2blocks,3blocks",
        "simulate": "",
        "recommend": "--hbm 2blocks --dram 3blocks",
    }.items():
        finished = kvtune(command, trace, "--model llama-3.1-8b", options, "--html", path)
        assert finished.code == 0, finished.err
        pages.append(path.read_text(encoding="utf-8"))
    host = pages.pop()
    figures = (figure for page in pages for figure in re.findall("(?s)<figure.*?</figure>", page))
    path.write_text(host.replace("<figure", "".join(figures) + "<figure", 1), encoding="utf-8")
    return path.as_uri()


def test_the_charts_draw_offline_and_without_errors(tab, every_chart):
    errors, requests = [], []
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(every_chart)
    assert tab.evaluate(DRAWN) == [True] * (2 + 1 + 3 + 4 + 3 + 4)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [every_chart]

    # Labels wrap, and drop the spaces there.
    assert tab.locator(".ytick").first.text_content().replace(" ", "") == MARKUP.replace(" ", "")
    # Even a local image is refused, so the page's policy is in force.
    refusal = """() => new Promise(refused => {
        addEventListener('securitypolicyviolation', event => refused(event.effectiveDirective));
        Object.assign(new Image(), {src: 'none.png', onerror: () => setTimeout(refused, 2000)});
    })"""
    assert tab.evaluate(refusal) == "img-src"
