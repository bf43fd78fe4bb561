"""The command: diagnosis, remedies, the load search, plans and llm-d's load."""

import json

import pytest

from kvtune.advice.diagnosis import find_backlogs
from tests.support.advice import COLD_S, cycle
from tests.support.serving import served
from tests.support.traces import trace_of

LLAMA = "--model llama-3.1-8b --utilization 0.5 --front-end-time 0s --json"


def cycle_beside_a_long_answer():
    """Four prompts take 64 of 90 pages, but the first request pins 50 or more throughout."""
    ids = [[9] * 50, *([n % 4] * 16 for n in range(300))]
    times_s, outputs = [n / 10 for n in range(301)], [2000] + [0] * 300
    return trace_of(ids, times_s=times_s, block_tokens=512, output_tokens=outputs)


@pytest.mark.parametrize(
    ("trace", "pages", "fleet", "causes"),
    [
        (cycle(5, 0.2), 90, {}, set()),
        (cycle(9, 1.0), 90, {}, set()),  # no reuse is left, but the GPU keeps up
        (cycle(300, 0.1), 90, {}, {"overload"}),
        (cycle(9, 0.1), 90, {}, {"capacity"}),
        (cycle(9, 0.1, output_tokens=20), 90, {}, {"capacity"}),  # as it is with no pins
        (cycle_beside_a_long_answer(), 90, {}, {"pinned"}),
        (cycle(13, 0.03), 90, {"replicas": 3, "router": "round-robin"}, {"routing"}),
    ],
)
def test_a_standing_queue_gets_its_cause(trace, pages, fleet, causes):
    backlogs = find_backlogs(served(trace, ("vllm-lru", pages), **fleet))
    assert {backlog.cause for backlog in backlogs} == causes


def burst_and_a_straggler():
    """600 new prompts in a minute, which take 160 s, and one more two days later."""
    times_s = [*(n / 10 for n in range(600)), 172_800]
    return trace_of([[n] * 16 for n in range(601)], times_s=times_s, block_tokens=512)


def codes(document):
    return [warning["code"] for warning in document["warnings"]]


def test_a_quiet_day_does_not_hide_a_backlog():
    (backlog,) = find_backlogs(served(burst_and_a_straggler(), ("vllm-lru", 90)))
    assert (backlog.start_s, backlog.end_s) == pytest.approx((0, 600 * COLD_S), abs=1)


@pytest.mark.parametrize(
    ("trace", "options", "words"),
    [
        (cycle(9, 1.0), "--hbm 90blocks", "keeps up"),
        (cycle(9, 1.0), "--hbm 90blocks --admission-limit 0.5", "requests at admission"),
        (trace_of([[1], [2, 3, 4]], block_tokens=512), "--hbm 2blocks", "can't fit 1 of 2"),
    ],
)
def test_holding_or_refusing_requests_is_not_keeping_up(kvtune, stored, trace, options, words):
    text = " ".join(kvtune("simulate", stored(trace), options, "--model llama-3.1-8b").out.split())
    assert words in text
    assert ("keeps up" in text) == (words == "keeps up")


@pytest.mark.parametrize(("prompts", "is_link_bound"), [(9, True), (900, False)])
def test_a_full_link_is_told_from_full_gpus(kvtune, stored, prompts, is_link_bound):
    # Each hit loads 1 GiB from SSD, twenty times a second.
    trace = stored(cycle(prompts, 0.05, requests=900, extra_tokens=1))
    document = kvtune("simulate", trace, "--hbm 90blocks --ssd 1TiB", LLAMA).document
    assert document["results"][0]["backlogs"]
    assert ("link_saturated" in codes(document)) == is_link_bound


@pytest.mark.parametrize(("target", "is_short"), [("300ms", False), ("30s", True)])
def test_a_load_that_only_a_short_trace_survives_is_flagged(kvtune, stored, target, is_short):
    document = kvtune("simulate", stored(cycle(300, 1.0)), "--ttft-target", target, LLAMA).document
    assert (document["results"][0]["max_load"]["rate_factor"] > 1.1 / COLD_S) == is_short
    assert ("trace_too_short" in codes(document)) == is_short


def test_the_highest_load_counts_only_requests_that_are_served(kvtune, stored):
    trace = stored(trace_of([[1], [2, 3, 4], [5]], block_tokens=512))  # two fit, in 2 s
    document = kvtune("simulate", trace, "--hbm 2blocks --ttft-target 1s", LLAMA).document
    load = document["results"][0]["max_load"]
    assert load["requests_per_s"] == load["rate_factor"] == 1024  # where the search ends


def test_each_remedy_is_what_its_options_give(kvtune, stored):
    trace = stored(cycle(13, 0.03))
    base = "--hbm 90blocks --replicas 3 --router round-robin"
    remedies = kvtune("simulate", trace, base, LLAMA).document["remedies"]
    # Thirteen prompts in turn reach every replica, and not even twice the pages hold them all.
    assert {r["remedy"] for r in remedies} == {"routing", "dram", "replicas"}
    assert [r["ttft_p90_s"] for r in remedies] == sorted(r["ttft_p90_s"] for r in remedies)
    for remedy in remedies:
        options = f"{base} {' '.join(remedy['options'])}"
        result = kvtune("simulate", trace, options, LLAMA).document["results"][-1]
        assert result["ttft_p90_s"] == remedy["ttft_p90_s"]


def test_the_highest_load_is_where_the_gpu_is_full(kvtune, stored):
    trace = stored(cycle(300, 1.0))
    done = kvtune("simulate", trace, "--ttft-target 300ms --gpu-price 3.6", LLAMA)
    (result,) = done.document["results"]
    assert 0.975 / COLD_S < result["max_load"]["rate_factor"] < 1.001 / COLD_S
    assert result["cost_per_million_tokens"] == pytest.approx(0.299267 / (300 * 8192e-6), 1e-4)
    never = kvtune("simulate", trace, "--ttft-target 100ms", LLAMA).document["results"][0]
    assert never["max_load"]["rate_factor"] is None


def test_a_plan_brings_its_model_sizes_and_policies(kvtune, stored, tmp_path):
    trace, plan = stored(cycle(9, 1.0, extra_tokens=1)), tmp_path / "plan.json"
    advice = kvtune("recommend", trace, "--hbm 90blocks --dram 200blocks", LLAMA).document
    advice["tiers"][1]["policy"] = "vllm-offload-lru:store_threshold=2"
    plan.write_text(json.dumps(advice))
    document = kvtune("simulate", trace, "--json --plan", plan).document
    assert (document["settings"]["hbm_pages"], document["settings"]["dram_pages"]) == (90, 200)
    assert document["results"][0]["loaded_tokens"] == (300 - 2 * 9) * 8192


def test_requests_that_never_fit_are_reported(kvtune, stored):
    trace = stored(trace_of([[1], [2, 3, 4]], block_tokens=512))
    document = kvtune("simulate", trace, "--hbm 2blocks", LLAMA).document
    assert document["results"][0]["rejected_requests"] == 1
    assert "requests_rejected" in [warning["code"] for warning in document["warnings"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--model"),
        (f"{LLAMA} --router nearest", "round-robin"),
        (f"{LLAMA} --watermark 2", "--watermark"),
        (f"{LLAMA} --admission-limit 0", "--admission-limit"),
        (f"{LLAMA} --page-size 100", "--page-size"),
    ],
)
def test_bad_options(kvtune, letters, options, words):
    done = kvtune("simulate", letters("AB"), options)
    assert (done.code, words in done.err) == (2, True)


def test_llm_ds_load(kvtune, tmp_path):
    trace = tmp_path / "llm-d.parquet"
    made = kvtune("synth llm-d --json -o", trace).document["trace"]
    assert made["unique_blocks"] == 150 * 6000 // 16 + 750 * 1200 // 16
    assert made["requests"] == pytest.approx(17_074, rel=0.02)  # the stages' rates times lengths
