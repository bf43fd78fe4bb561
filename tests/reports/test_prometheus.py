import re
from pathlib import Path

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kvtune.records.retention import Retention, RetentionResult
from kvtune.records.validation import Validation
from kvtune.reports.prometheus import render_prometheus
from kvtune.reports.prometheus.gauges import GAUGES

SERVER = "--model llama-3.1-8b --hbm 8blocks"
KV_BYTES_PER_TOKEN = 2 * 32 * 8 * 128 * 2


def parsed(text, command):
    """Values by name and further labels. The command's own gauges must not repeat a series."""
    values = {}
    for family in text_string_to_metric_families(text):
        assert family.type == "gauge"
        for name, labels, value, *_ in family.samples:
            assert labels.pop("command") == command
            del labels["model"]
            key = " ".join([name.removeprefix("kvtune_"), *labels.values()])
            assert key not in values
            values[key] = value
    return values


def unused(values, command):
    return {name for name in GAUGES if name.startswith(command)} - {k.split()[0] for k in values}


@pytest.fixture
def gauges(kvtune, letters):
    def run(command, prompts, options):
        return parsed(kvtune(command, letters(prompts), options, "--prometheus -").out, command)

    return run


def test_analyze(gauges):
    values = gauges("analyze", "ABCABC", "--capacity 2blocks --window 2s --model llama-3.1-8b")
    assert (values["trace_requests"], values["trace_input_tokens"]) == (6, 6 * 512)
    assert (values["trace_duration_seconds"], values["trace_synthetic"]) == (5, 0)
    assert values["analyze_max_token_hit_ratio"] == 0.5
    assert [key for key in values if "lru" in key] == ["analyze_lru_token_hit_ratio 1024"]
    assert values["analyze_lru_token_hit_ratio 1024"] == 0
    assert values["analyze_working_set_peak_bytes 2"] == 1024 * KV_BYTES_PER_TOKEN
    assert not unused(values, "analyze")


def test_replay_has_no_repeated_series_and_no_sample_for_the_unknown(gauges):
    values = gauges("replay", "AAXYZA", "--policy lru,lfu,lru --capacity 3blocks,1536tokens")
    assert {key: value for key, value in values.items() if key.startswith("replay")} == {
        "replay_token_hit_ratio 1536 lru": 1 / 6,
        "replay_token_hit_ratio 1536 lfu": 2 / 6,
    }


def test_recommend(gauges):
    values = gauges("recommend", "ABAB", f"{SERVER} --min-hit-ratio 0.9 --max-regret 0.5")
    assert (values["gate_passed min_hit_ratio"], values["gate_passed max_regret"]) == (0, 1)
    assert values["recommend_tier_capacity_bytes vllm-lru hbm"] == 4096 * KV_BYTES_PER_TOKEN
    assert values["recommend_token_hit_ratio belady"] == 0.5
    assert "recommend_token_hit_ratio running" not in values


def test_simulate(kvtune, letters, tmp_path):
    options = f"{SERVER} --replicas 2 --router random,prefix --json --prometheus"
    results = kvtune("simulate", letters("ABAB"), options, tmp_path / "m").document["results"]
    values = parsed((tmp_path / "m").read_text(), "simulate")
    for result in results:
        assert values[f"simulate_ttft_seconds 90 {result['router']}"] == result["ttft_p90_s"]
    assert values["simulate_thrashing prefix"] == 0
    assert not unused(values, "simulate")


@pytest.mark.parametrize(
    ("clock", "failed", "times"),
    [
        ("time", [], {"simulated": 4, "measured": 5}),
        ("work", [], {"simulated": 4, "counted": 5}),
        ("time", ["a stale page"], {"simulated": 4}),
    ],
)
def test_validate_keeps_simulated_counted_and_measured_apart(kvtune, letters, clock, failed, times):
    zeros = ("ttft_p50_s", "ttft_p90_s", "ttft_p99_s", "decode_step_s", "stale_pages")
    arm = dict.fromkeys(zeros, 0) | {"name": "plan", "tiers": [], "repeat_times_s": []}
    arm |= {"simulated_hit_tokens": 7, "measured_hit_tokens": 6}
    arm |= {"predicted_time_s": 4, "measured_time_s": 5}
    gains = ("predicted_for_trace", "predicted", "measured", "low", "high")
    document = kvtune("analyze", letters("A"), "--json").document | {
        "command": "validate",
        "settings": {"clock": clock},
        "device": "cpu",
        "verdict": "refuted",
        "gain": {f"{name}_ratio": 0.1 for name in gains},
        "max_attention_error": None,
        "failed_checks": failed,
        "arms": [arm],
    }
    values = parsed(render_prometheus(msgspec.convert(document, Validation)), "validate")
    assert {k.split()[-1]: v for k, v in values.items() if "prefill_seconds" in k} == times
    assert values["validate_hit_tokens plan cpu measured"] == 6
    assert [values[f"validate_verdict cpu {v}"] for v in ("confirmed", "refuted")] == [0, 1]
    assert unused(values, "validate") == {name for name in GAUGES if "validate_server" in name}


def test_retention():
    full = RetentionResult("full", 1, 64, 800, 1, 9.5, [], 0, 1, 0, [], 0)
    lost = RetentionResult("window", 0.25, 16, 200, 0.25, float("nan"), [], 0, 1, 0, [], 0.5)
    common = {"command": "retention", "settings": {"model": "m"}, "warnings": []}
    report = Retention(**common, full=full, results=[full, lost], choice=None, gates=[])
    values = parsed(render_prometheus(report), "retention")
    assert values["retention_perplexity 64 full"] == 9.5
    assert values["retention_kv_bytes 16 window"] == 200
    assert values["retention_quality_loss_ratio 16 window"] == 0.5
    assert "retention_perplexity 16 window" not in values


def test_the_manual_lists_every_gauge():
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    rows = re.findall(r"^\| `kvtune_(\w+)` \|(.*)\| (.*) \|$", page, re.MULTILINE)
    assert {
        name: (text, tuple(re.findall(r"\w+", labels))) for name, labels, text in rows
    } == GAUGES
