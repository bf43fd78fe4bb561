"""A report fits 24 lines of 80 columns, or 30 with its warnings, and --details has the rest."""

import io
import re
from pathlib import Path
from textwrap import wrap

import pytest
from msgspec.structs import replace

from kvtune.records.retention import Choice
from kvtune.records.validation import Verdict
from kvtune.reports.pages.retention import retention_page
from kvtune.reports.pages.validation import validation_page
from kvtune.reports.terminal import render_page
from tests.support.html_reports import retention, validation

CHAT = Path(__file__).parents[2] / "sample_traces" / "chat.jsonl.gz"
MODEL = "--model qwen3-coder-30b-a3b"
POLICIES = "--policy lru,lfu,fifo,s3fifo:small=0.05:ghost=2,belady"
# Twelve spellings of one policy, which is compiled once.
MANY_POLICIES = "--policy lru," + ",".join(f"s3fifo:small=0.{n}" for n in range(10, 22))
MANY_SIZES = "--capacity " + ",".join(f"{n}00ktokens" for n in range(1, 10))


def assert_fits(out, err=""):
    warnings = [line for line in err.splitlines() if line.startswith("warning:")]
    lines = out.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 24
    assert len(lines) + sum(len(wrap(line, 80)) for line in warnings) <= 30


def drawn(page, details=False):
    return render_page(page, io.StringIO(), details=details)


def words(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "command",
    [
        "analyze",
        f"analyze {MODEL}",
        f"analyze {MODEL} {MANY_SIZES} --window 5s,1m",
        f"replay {MODEL} --policy lru,lfu,belady --capacity 8GiB,16GiB,32GiB --hit-rule any",
        f"replay {MODEL} {POLICIES} --capacity 8GiB",
        f"replay {MODEL} {POLICIES} --capacity 8GiB,16GiB,32GiB,64GiB",
        f"replay {MANY_POLICIES} {MANY_SIZES}",
    ],
)
def test_reports_on_a_trace(kvtune, command):
    run = kvtune(command, CHAT)
    assert run.code == 0, run.err
    assert_fits(run.out, run.err)
    assert run.out.startswith("At ")
    assert "4,000 synthetic requests over" in run.out


def test_lengths_only_ingest_and_synth(kvtune, tmp_path):
    raw = tmp_path / "lengths.csv"
    rows = (f"{n},{100 + n},7,c{n % 3}\n" for n in range(9))
    raw.write_text("time_s,input_tokens,output_tokens,conversation\n" + "".join(rows))
    for opening, run in {
        "Reuse is unknown": kvtune("analyze", raw),
        "Wrote the lengths of 9 requests over 8 s": kvtune("ingest", raw, "-o", tmp_path / "a"),
        "Wrote 50 synthetic": kvtune("synth chat --requests 50 -o", tmp_path / "b.jsonl"),
    }.items():
        assert run.out.startswith(opening)
        assert_fits(run.out, run.err)


def test_analyze_keeps_its_evidence_for_details(kvtune, letters):
    # Of the four blocks, C and D are used once.
    trace = letters("AABBACBD")
    screen, details = (words(kvtune("analyze", trace, flag).out) for flag in ("", "--details"))
    assert "In the busiest" in screen
    assert screen.endswith("More: --details")
    for evidence in ("Working set", "Time until reuse", "50.0% of distinct blocks", "4 distinct"):
        assert evidence in details
        assert evidence not in screen


def test_replay_names_the_best_at_the_smallest_and_largest_size(kvtune, letters):
    # With two blocks only LFU keeps A until its third use. Five hold everything.
    run = kvtune(
        "replay", letters("AAWXYZA"), "--policy lru,lfu --capacity 5blocks,2blocks,3blocks"
    )
    assert words(run.out).startswith(
        "At 1.02k tokens, lfu hits most: 28.6% of input tokens, against 14.3% for lru. "
        "At 2.56k tokens, the policies tie at 28.6% of input tokens hit."
    )


def test_a_large_sweep_shows_lru_and_both_ends_and_details_has_every_result(kvtune, letters):
    command = ("replay", letters("AAWXYZA"), MANY_POLICIES, MANY_SIZES)
    screen = kvtune(*command).out
    assert re.search(r"^Policy +99.8k tokens .* 900k tokens$", screen, re.MULTILINE)
    assert re.search(r"^lru ", screen, re.MULTILINE)
    assert "of 117 results are shown" in screen
    everything = kvtune(*command, "--details").out.partition("Simulated results")[2]
    assert everything.count("28.6%") == 13 * 9


@pytest.mark.parametrize("verdict", Verdict)
def test_validate(verdict):
    page = validation_page(replace(validation(), device="cpu", verdict=verdict))
    assert_fits(drawn(page))
    assert drawn(page).startswith(f"{verdict.capitalize()} (no GPU was timed): the plan took 25.0%")
    assert "planned for 2 x h100" in drawn(page)
    assert "plan HBM lru 300 299" in words(drawn(page, details=True))


def test_failed_checks_take_the_place_of_the_times():
    page = validation_page(replace(validation(), failed_checks=["A page was stale."]))
    assert "A page was stale." in drawn(page)
    assert "Predicted" not in drawn(page)
    assert "Predicted" in drawn(page, details=True)


def test_retention_shows_the_choice_among_many_results():
    report = retention(more_budgets=20)
    report.results[0].quality_loss_ratio = 0.04  # every other result loses less
    report.settings |= {"target_model": "llama-3.1-8b", "context_tokens": 8192}
    report.settings |= {"gpu": "h100", "tp": 1}
    flags = {"vllm": ["--kv-cache-dtype", "fp8"], "sglang": ["--kv-cache-dtype", "fp8_e4m3"]}
    report.choice = Choice("window", 0.2, 204 * 2**20, 2**30, 272, 54, False, flags)
    page = retention_page(report)
    assert_fits(drawn(page))
    screen = words(drawn(page))
    assert screen.startswith("The smallest cache within 5.0% quality loss is window 20%, at 20.0%")
    assert "window 20% 20.0% 9.00 5/12 4.0%" in screen
    assert "13 more results" in screen
    assert "Flags: vllm --kv-cache-dtype fp8; sglang" in screen
    assert all(f"h2o {budget}%" in drawn(page, details=True) for budget in range(30, 50))


@pytest.mark.parametrize(("fp8_loss", "is_offered"), [(0.05, True), (0.06, False)])
def test_a_choice_without_a_flag_points_to_fp8_if_that_passes(fp8_loss, is_offered):
    report = retention(more_budgets=1)
    report.results[1].method, report.results[1].quality_loss_ratio = "fp8", fp8_loss
    report.settings |= {"target_model": "m", "context_tokens": 8192, "gpu": "h100", "tp": 1}
    report.choice = Choice("window", 0.2, 204 * 2**20, 2**30, 272, 54, False, {})
    screen = words(drawn(retention_page(report)))
    assert "No engine flag selects this method" in screen
    assert ("passes too: --kv-cache-dtype fp8" in screen) == is_offered
