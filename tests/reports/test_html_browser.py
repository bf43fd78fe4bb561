"""The HTML reports in Chromium, from local files."""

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


def test_the_charts_draw_offline_and_without_errors(tab, kvtune, letters, tmp_path):
    charts = {"analyze": 3, "replay": 4, "recommend": 4, "simulate": 3, "retention": 1}
    charts["validate"] = 2
    paths = {command: tmp_path / f"{command}.html" for command in charts}
    trace = letters("ABACBA", name="<b>&amp;.jsonl")
    for command, options in {
        "analyze": "",
        "replay": "--policy lru,belady --capacity 2blocks,3blocks",
        "recommend": "--hbm 2blocks --dram 3blocks",
        "simulate": "",
    }.items():
        finished = kvtune(command, trace, "--model llama-3.1-8b", options, "--html", paths[command])
        assert finished.code == 0, finished.err
    for document, page_of in ((retention(), retention_page), (validation(MARKUP), validation_page)):
        html = render_html(document, page_of(document))
        paths[document.command].write_text(html, encoding="utf-8")

    errors, requests = [], []
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("request", lambda request: requests.append(request.url))
    for command, count in charts.items():
        tab.goto(paths[command].as_uri())
        assert tab.evaluate(DRAWN) == [True] * count, command
        assert tab.evaluate("document.documentElement.scrollWidth") <= 390, command
    assert errors == []
    fetched = [url for url in requests if not url.startswith("data:")]
    assert fetched == [path.as_uri() for path in paths.values()]

    # The page of `validate` is still open. Its labels wrap at spaces.
    assert tab.locator(".ytick").first.text_content().replace(" ", "") == MARKUP.replace(" ", "")
    # Even a local image is refused, so the page's policy is in force.
    refusal = """() => new Promise(refused => {
        addEventListener('securitypolicyviolation', event => refused(event.effectiveDirective));
        Object.assign(new Image(), {src: 'none.png', onerror: () => setTimeout(refused, 2000)});
    })"""
    assert tab.evaluate(refusal) == "img-src"
