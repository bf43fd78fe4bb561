"""What the HTML reports say, against hand arithmetic. A block is 64 MiB of Llama-3.1-8B."""

import json
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace

from kvtune.records.choices import Placement
from kvtune.records.recommendation import Recommendation
from kvtune.reports.html import render_html
from kvtune.reports.page import Bullets, Command, Page, Section, Table
from kvtune.reports.pages.retention import retention_page
from kvtune.reports.pages.validation import validation_page
from tests.support.html_reports import MARKUP, Report, retention, validation

MODEL = "--model llama-3.1-8b"
# The third request hits with two blocks, and the last two with three.
TRACE = "ABACBA"


@pytest.fixture
def report(kvtune, letters, tmp_path):
    def run(command, options="", prompts=TRACE):
        path = tmp_path / "report.html"
        finished = kvtune(command, letters(prompts), options, "--html", path)
        assert finished.code == 0, finished.err
        return Report(path.read_text(encoding="utf-8"))

    return run


def points(series):
    return dict(zip(series["x"], series["y"], strict=True))


def test_analyze_charts_the_curve_its_ceiling_and_the_working_set(report):
    page = report("analyze", f"{MODEL} --capacity 2blocks --window 2.5s")
    assert page.of("h1")[0].startswith("At most 50.0% of input tokens")
    series = page.series("Input tokens hit, by capacity")
    assert points(series["LRU"]) == pytest.approx({1: 0, 2: 1 / 6, 3: 1 / 2})
    assert series["Ceiling, 50.0%"]["y"] == [0.5, 0.5]
    axis = page.figures["Prefill compute saved, by capacity"]["layout"]["xaxis"]
    assert dict(zip(axis["tickvals"], axis["ticktext"], strict=True))[2] == "128 MiB"
    assert page.series("Working set over time")["Last 2.5 s"]["y"][:4] == [1, 2, 2, 3]


def test_without_a_model_or_reuse_those_charts_are_left_out(report):
    assert "Prefill compute saved, by capacity" not in report("analyze").figures
    assert list(report("analyze", prompts="A").figures) == ["Working set over time"]


def test_replay_holds_policies_against_lru(report):
    # With two blocks Belady keeps A and B until C comes, and then B, so it hits twice.
    page = report("replay", "--policy lru,belady --capacity 2blocks,3blocks")
    lead = page.series("Input tokens hit, against LRU")["belady (oracle)"]
    assert points(lead) == pytest.approx({2: 100 / 6, 3: 0})
    page = report("replay", "--policy lru,belady --capacity 2blocks")
    (bars,) = page.series("Input tokens hit, at 1.02k tokens").values()
    assert bars["x"] == pytest.approx([1 / 6, 2 / 6])


def test_recommend_marks_the_tiers_and_belady_and_accounts_for_every_token(report):
    page = report("recommend", f"{MODEL} --engine any --hbm 2blocks --dram 3blocks --ignore-load")
    title = "Input tokens hit, by capacity"
    assert points(page.series(title)["LRU"]) == pytest.approx({1: 0, 2: 1 / 6, 3: 1 / 2})
    assert page.series(title)["Belady, 50.0%"]["y"] == [0.5]
    layout = page.figures[title]["layout"]
    assert [note["text"] for note in layout["annotations"]] == ["HBM 128 MiB", "DRAM 192 MiB"]
    assert [line["x0"] for line in layout["shapes"]] == [2, 3]
    sources = page.series("Where each input token was served from")
    default = {name: bars["x"][0] for name, bars in sources.items()}
    assert default == pytest.approx({"HBM": 1 / 6, "DRAM": 2 / 6, "Computed": 3 / 6})


def test_each_plan_stands_at_what_its_own_tiers_hold(kvtune, letters):
    options = f"{MODEL} --hbm 2blocks --dram 3blocks --json"
    advice = msgspec.convert(kvtune("recommend", letters(TRACE), options).document, Recommendation)
    hbm, dram = advice.default.tiers
    exclusive = replace(dram, placement=Placement.EXCLUSIVE, load_time_s=0.25)
    advice.recommended = replace(advice.default, tiers=[hbm])
    advice.running = replace(advice.default, tiers=[hbm, exclusive], prefill_time_s=1.0)
    page = Report(render_html(advice, Page("", [])))
    series = page.series("Input tokens hit, by capacity")
    places = {name.partition(",")[0]: each["x"] for name, each in series.items()}
    assert (places["Recommended"], places["Default"], places["Running"]) == ([2], [3], [5])
    running = {name: bars["x"][2] for name, bars in page.series("Prefill time").items()}
    assert running == {"Computing": 0.75, "DRAM loads": 0.25}


def test_recommends_charts_take_sizes_and_ratios_from_the_record(kvtune, letters):
    options = f"{MODEL} --hbm 2blocks --dram 3blocks --json"
    advice = msgspec.convert(kvtune("recommend", letters(TRACE), options).document, Recommendation)
    # One of several replicas, whose DRAM holds a block in an eighth of the bytes that HBM takes.
    hbm, dram = advice.default.tiers
    tiers = [replace(hbm, hit_tokens=30), replace(dram, hit_tokens=10, capacity_bytes=24 * 2**20)]
    plan = replace(advice.default, tiers=tiers, token_hit_ratio=0.4, prefill_time_s=7.0)
    advice.default = advice.recommended = plan
    advice.headroom = replace(advice.headroom, capacity_bytes=24 * 2**20)
    page = Report(render_html(advice, Page("", [])))

    title = "Where each input token was served from"
    shares = {name: bars["text"][0] for name, bars in page.series(title).items()}
    assert shares == {"HBM": "30.0%", "DRAM": "10.0%", "Computed": "60.0%"}
    assert page.rows(title)[0] == "Default, 40.0% hit"
    assert page.rows("Prefill time")[1] == "Default, 7 s"
    series = page.series("Input tokens hit, by capacity")
    assert series["Default, 40.0%"]["hovertext"][0].endswith("<br>HBM 128 MiB, DRAM 24 MiB")
    assert series["Belady, 50.0%"]["hovertext"][0].endswith("<br>24 MiB")
    assert series["LRU"]["hovertext"][-1].endswith("50.0% at 1.54k tokens")


def test_the_curve_passes_through_every_size_in_analyzes_table(report):
    # Each prompt returns after 0 to 299 others, so that few sizes are on the curve's own grid.
    prompts = [chr(0x100 + n) for n in range(300)]
    page = report("analyze", MODEL, [*prompts, *reversed(prompts)])
    hovers = page.series("Input tokens hit, by capacity")["LRU"]["hovertext"]
    # 90% of 300 hits take 270 blocks, and are 45% of 600 requests.
    assert "LRU<br>45.0% at 16.9 GiB" in hovers
    cells = page.of("td")
    assert cells[cells.index("90% of hits") :][1:4] == ["16.9 GiB", "270", "45.0%"]


def test_the_screen_comes_before_the_charts_and_the_details_after():
    page = Page("answer", [Section("Screen", ["a"])], [Section("Evidence", ["b"])], "subject")
    report = Report(render_html(retention(), page))
    assert report.of("h2")[:3] == ["Screen", "Recall, by method and depth", "Evidence"]
    assert report.of("p")[1] == "subject"


def test_a_replay_that_failed_its_checks_has_no_chart_of_times():
    document = replace(validation(), failed_checks=["A page was stale."])
    page = Report(render_html(document, validation_page(document)))
    assert list(page.figures) == ["Tokens hit, by tier"]


def test_a_plan_without_the_curve_still_reads(kvtune, letters):
    plan = kvtune("recommend", letters(TRACE), MODEL, "--json").document
    del plan["sizing"]["lru_curve"]
    assert msgspec.convert(plan, Recommendation).sizing.lru_curve == []


def test_simulate_charts_memory_and_the_queue(report, kvtune, letters):
    options = f"{MODEL} --hbm 4096tokens"
    (result,) = kvtune("simulate", letters(TRACE), options, "--json").document["results"]
    page = report("simulate", options)
    memory = page.series("HBM over time")
    for name, key in (("Pinned", "pinned_tokens"), ("Cached", "cached_tokens")):
        shares = [levels[key] / 4096 for levels in result["timeline"]]
        assert memory[name]["y"][:-1] == pytest.approx(shares)
    assert max(memory["Cached"]["y"]) == pytest.approx(3 * 512 / 4096, abs=0.02)
    assert set(page.series("The queue over time")["Waiting"]["y"]) == {0}


@pytest.mark.parametrize(("clock", "found"), [("time", "Measured"), ("work", "Counted")])
def test_validate_calls_only_timed_work_measured(clock, found):
    document = validation(clock=clock)
    page = Report(render_html(document, validation_page(document)))
    times = page.series(f"Prefill time, predicted against {found.lower()}")
    assert {name: bars["x"] for name, bars in times.items()} == {
        "Predicted": [8, 10],
        found: [9, 12],
    }
    assert page.series("Tokens hit, by tier")["Real pool"]["x"] == [299, 70, 99, 70]
    assert page.of("span") == ["Synthetic trace"]


def test_retention_is_a_heat_map_of_methods_by_depths():
    page = Report(render_html(retention(), retention_page(retention())))
    (figure,) = page.figures.values()
    assert figure["data"][0]["z"] == [[1, 1, 1], [0, 0.25, 1]]
    assert figure["layout"]["yaxis"]["ticktext"] == ["full", "window 20%"]
    assert figure["layout"]["xaxis"]["ticktext"] == ["0%", "50%", "100%"]


def test_the_users_text_stays_text():
    parts = [MARKUP, Table([MARKUP], [[MARKUP]]), Bullets([MARKUP]), Command([MARKUP])]
    page = Report(
        render_html(validation(MARKUP), Page(MARKUP, [Section(MARKUP, parts)], subject=MARKUP))
    )
    for tag in ("h1", "h2", "p", "th", "td", "pre", "dd"):
        assert MARKUP in page.of(tag), tag
    assert page.of("li") == [MARKUP, MARKUP]
    assert page.of("img") == page.of("b") == []
    assert len(page.figures) == 2
    assert "<b>" not in json.dumps(page.figures)


def test_control_characters_and_undecodable_file_names_are_spelled_out():
    html = render_html(validation("a\udcff\x1b"), Page("\u202e", []))
    page = Report(html.encode().decode())
    assert page.of("h1") == ["\\u202e"]
    assert "a\\udcff\\x1b" in page.of("dd")


def test_plotly_is_not_imported_without_html(letters):
    code = (
        "import sys\nfrom kvtune.cli.main import main\n"
        "try: main(['analyze', sys.argv[1]])\nfinally: assert 'plotly' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code, letters(TRACE)], capture_output=True)
    assert done.returncode == 0, done.stderr
