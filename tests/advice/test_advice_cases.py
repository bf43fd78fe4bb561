"""Set-ups on public traces where advice about one idle replica would mislead."""

import json
import random
import re
import textwrap

import pytest

H200 = "--model llama-3.1-70b --gpu h200 --tp 8 --utilization 0.5"  # so that an SSD is slow
PRICED = "--gpu-price 3 --dram-price 0.3 --ssd-price 0.02"


@pytest.fixture
def chat(shared):
    return shared / "traces/mooncake/conversation.jsonl"


def screen_rows(done):
    """As a terminal of 80 columns shows them, warnings included."""
    lines = [line for line in (done.out + done.err).splitlines() if not line.startswith("note:")]
    return sum(max(len(textwrap.wrap(line, 80)), 1) for line in lines)


def simulated(kvtune, trace, *options):
    return kvtune("simulate", trace, *options, "--json").document["results"][0]


def test_the_tail_is_the_fleets(kvtune, chat):
    fleet = "--model llama-3.1-70b --tp 8 --hbm 100GiB --dram 400GiB --replicas 2"
    fleet += " --utilization 0.5"
    advice = kvtune("recommend", chat, fleet, "--objective tail-ttft --json").document
    queued_s = simulated(kvtune, chat, fleet)["ttft_p99_s"]
    assert advice["default"]["ttft_p99_s"] == queued_s > 100
    assert advice["recommended"]["ttft_p99_s"] < 0.95 * queued_s
    assert advice["trace"]["requests"] == 12_031


def test_a_plan_keeps_its_rate(kvtune, chat, tmp_path):
    done = kvtune("recommend", chat, H200, "--rate 2 --replicas 4 --dram 2TB --json")
    (tmp_path / "plan.json").write_text(done.out)
    result = simulated(kvtune, chat, "--plan", tmp_path / "plan.json")
    assert result["ttft_p90_s"] == done.document["recommended"]["ttft_p90_s"]
    at_rate_1 = simulated(kvtune, chat, "--rate 1 --plan", tmp_path / "plan.json")
    assert result["ttft_p90_s"] > 1.3 * at_rate_1["ttft_p90_s"]


def test_overload_is_the_headline(kvtune, chat):
    text = kvtune("recommend", chat, H200, "--rate 2 --dram 1TB").out
    assert re.match(r"Overloaded: requests queue, and p90 TTFT is [\d.]+ min", text)


def test_a_slow_ssd_that_helps_gets_one_verdict(kvtune, chat):
    fleet = f"{H200} --rate 2 --replicas 4 --dram 1TB"
    helped, without = (simulated(kvtune, chat, fleet, ssd) for ssd in ("--ssd 8TB", ""))
    assert helped["ttft_p90_s"] < without["ttft_p90_s"]
    done = kvtune("recommend", chat, fleet, "--ssd 8TB", PRICED)
    assert screen_rows(done) <= 30
    assert "/path/to/ssd" in done.out
    assert "frees the GPUs" in done.out
    advice = kvtune("recommend", chat, fleet, "--ssd 8TB --json", PRICED).document
    assert "tier_too_slow" not in [warning["code"] for warning in advice["warnings"]]
    gpus, memory = 32 * 24 * 3, 4 * (1e12 * 0.3 + 8e12 * 0.02) / 2**30 * 24 / 730
    assert advice["default"]["cost_per_day"] == pytest.approx(gpus + memory, abs=0.01)


def test_advice_neither_costs_gpu_time_nor_disowns_a_tier_that_it_keeps(kvtune, chat):
    fleet = f"{H200} --rate 2 --replicas 4 --dram 1TB --ssd 8TB --json"
    sizing = kvtune("recommend", chat, fleet).document["sizing"]
    assert sizing["savings"]["gpu_hours_per_day_vs_default"] >= 0
    assert sizing["knees"][2]["knee"]


def test_a_tier_that_better_ones_outdo_is_skipped(kvtune, chat):
    fleet = f"{H200} --replicas 4 --dram 1TB --ssd 8TB --ssd-bandwidth 4GB/s --engine sglang --json"
    advice = kvtune("recommend", chat, fleet).document
    assert [tier["tier"] for tier in advice["skipped_tiers"]] == ["ssd"]
    assert "--hicache-storage-backend" not in advice["engine_args"]


def test_a_replica_saves_less_than_it_has(kvtune, shared):
    options = "--model gpt-oss-120b --tp 8 --gpu-price 3 --json"
    savings = kvtune("recommend", shared / "traces/agentic", options).document["sizing"]["savings"]
    assert 0 < savings["gpu_hours_per_day_vs_no_cache"] < 8 * 24


def test_prefix_routing_does_not_lose_to_sticky_under_load(kvtune, shared):
    fleet = f"{H200} --replicas 8 --dram 1TB --router prefix,sticky --json"
    prefix, sticky = kvtune("simulate", shared / "traces/agentic", fleet).document["results"]
    assert prefix["ttft_p90_s"] < 1.1 * sticky["ttft_p90_s"]


@pytest.mark.parametrize("own_blocks", [2, 20])
def test_a_prefix_under_a_chunk(kvtune, tmp_path, own_blocks):
    """Prompts below a chunk and above one. Tenants share 192 tokens each."""
    rng, trace = random.Random(0), tmp_path / "trace.jsonl"
    rows = []
    for number in range(300):
        ids = [rng.randrange(30)] * 12 + [100 + number] * own_blocks
        row = {"timestamp": 3000 * number, "input_length": 16 * len(ids), "output_length": 4}
        rows.append(json.dumps(row | {"hash_ids": ids}) + "\n")
    trace.write_text("".join(rows))
    options = (
        "--block-size 16 --model llama-3.1-8b --hbm 2048tokens --dram 1Mtokens --engine lmcache"
    )
    done = kvtune("recommend", trace, options)
    text = " ".join((done.out + done.err).split())
    assert "share at most 192 tokens, which don't fill a chunk of 256" in text
    assert "short" not in text
    advice = kvtune("recommend", trace, options, "--json").document
    assert [tier["tier"] for tier in advice["tiers"]] == ["hbm"]
    assert "--kv-transfer-config" not in advice["engine_args"]


def test_the_readmes_first_command_fits_a_screen(kvtune, pytestconfig):
    trace = pytestconfig.rootpath / "sample_traces/shared-prefix.jsonl.gz"
    done = kvtune("recommend", trace, "--model llama-3.1-8b --hbm 16GiB --dram 64GiB")
    assert done.out.startswith("Use ")
    assert screen_rows(done) <= 30


def test_a_hint_is_priced_only_where_the_plug_in_runs(kvtune, pytestconfig):
    trace = pytestconfig.rootpath / "sample_traces/chat.jsonl.gz"
    fleet = "--model llama-3.1-8b --hbm 16GiB --dram 64GiB"

    def hints(*options):
        warnings = kvtune("recommend", trace, fleet, *options, "--json").document["warnings"]
        return [each["message"] for each in warnings if each["code"] == "last_turn_hint"]

    (message,) = hints()
    assert '"vllm_xargs": {"kvtune_last_turn": 1}' in message
    assert hints("--min-gain 0.5") == []
    refused = kvtune("recommend", trace, fleet, "--running dram=vllm-offload-forecast:hints=true")
    assert "has no setting for hints" in refused.err


def test_replay_counts_hints_as_hindsight(kvtune, pytestconfig):
    trace = pytestconfig.rootpath / "sample_traces/chat.jsonl.gz"
    done = kvtune(
        "replay", trace, "--policy lru,forecast,forecast:hints=true --capacity 300ktokens"
    )
    assert done.out.startswith("At 300k tokens, forecast hits most")
