"""The HTML reports in Chromium, from local files."""

import re
import shutil

import pytest
from msgspec.structs import replace

from kvtune.reports.html import render_html
from kvtune.reports.page import Bullets, Command, Page, Section, Table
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


def crowded_page():
    """Made up, and as full as a recommendation gets."""
    header = ("", "Hits", "TTFT p50", "TTFT p90", "TTFT p99", "Prefill time", "Cost a month")
    figures = ("29.1%", "812 ms", "2.71 s", "12.6 min", "58.9 min", "103,200")
    plans = Table(header, [(name, *figures) for name in ("Default", "Running", "Recommended")])
    reason = "Most of what LRU stores here is never used again, so the plug-in stores less."
    tiers = [
        (name, "931 GiB", "vllm-lru:store_threshold=2", reason) for name in ("HBM", "DRAM", "SSD")
    ]
    gates = Bullets(["Passed: the recommended plan hits 33.0% of tokens; the least is 30.0%."] * 3)
    flags = Command(
        ["vllm serve MODEL \\", "--kv-transfer-config '{" + '"key":"value",' * 19 + '"a":1}\'']
    )
    sections = [Section("", [plans]), Section("", [Table((), tiers)]), Section("Gates", [gates])]
    answer = "Overloaded: a queue stands for 100% of the run, and p90 TTFT is 89.7 min. " * 3
    subject = "llama-3.1-70b, 4 replicas of 8 H200, vLLM 0.35.0, 12,031 requests over 59 min"
    return Page(answer, [*sections, Section("", [flags])], subject=subject)


def test_the_first_screen_holds_all_but_charts_and_details(tab, tmp_path):
    path = tmp_path / "report.html"
    document = replace(retention(), full=replace(retention().full, recall=[]))  # no slow plotly
    path.write_text(render_html(document, crowded_page()), encoding="utf-8")
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.goto(path.as_uri())
    screen = tab.locator("main > :first-child")
    assert screen.locator("section").count() == 4
    box = screen.bounding_box()
    assert box["y"] + box["height"] <= 720
    clipped = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    assert tab.locator("html, section, .scrolls, pre").evaluate_all(clipped) == 0
