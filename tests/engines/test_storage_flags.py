"""The flags for storage below SGLang and LMCache, beside what is simulated for them."""

import json

import pytest

from tests.engines.test_engine_flags import NO_DRAM, TWO, deployed, value_of
from tests.engines.test_fleet_launch import launched
from tests.support.replays import replay
from tests.support.traces import trace_of

FLEET = "--model llama-3.1-8b --engine sglang --hbm 1024tokens --json"


@pytest.fixture
def repeats(tmp_path):
    """Three prompts of 49 blocks of 16 tokens and one more token, twice. HBM holds only one."""
    rows = (
        {"timestamp": 1000 * n, "input_length": 785, "output_length": 1, "block_size": 16}
        | {"hash_ids": [100 * (n % 3) + block for block in range(50)]}
        for n in range(6)
    )
    (tmp_path / "trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tmp_path / "trace.jsonl"


@pytest.mark.parametrize(
    ("tiers", "page_tokens", "hit_tokens"),
    [
        ("--dram 10GB", 16, 3 * 784),
        ("--dram 10GB --ssd 100GB", 64, 3 * 768),
        ("--ssd 100GB --ssd-bandwidth 100GB/s", 64, 3 * 768),
    ],
)
def test_sglang_simulates_the_page_that_it_prints(kvtune, repeats, tiers, page_tokens, hit_tokens):
    report = kvtune("recommend", repeats, FLEET, tiers).document
    assert report["settings"]["page_tokens"] == page_tokens
    assert report["recommended"]["token_hit_ratio"] == pytest.approx(hit_tokens / (6 * 785))
    if page_tokens == 64:
        assert value_of("--page-size", report["engine_args"]) == "64"
    else:
        assert "--page-size" not in report["engine_args"]
    plan = repeats.with_name("plan.json")
    plan.write_text(json.dumps(report))
    (again,) = kvtune("simulate", repeats, "--json --plan", plan).document["results"]
    assert again["token_hit_ratio"] == pytest.approx(hit_tokens / (6 * 785))


def test_decode_replicas_take_the_page_of_those_with_storage():
    prefill, decode, _ = launched("sglang", "ssd", prefill_servers=1)
    assert [value_of("--page-size", side.args) for side in (prefill, decode)] == ["64", "64"]


@pytest.mark.parametrize("storage", ["ssd", "shared"])
def test_sglang_reaches_storage_without_a_dram_cache(storage):
    launch = launched("sglang", storage).replica
    assert value_of("--hicache-host-memory-mode", launch.args) == "buffer_only"
    assert "--enable-hierarchical-cache" in launch.args
    assert "--hicache-size" not in launch.args
    assert "Up to 12 GiB of DRAM" in launch.notes[0]  # 1.2 times HBM
    assert "buffer_only" not in launched("sglang", "dram", storage).replica.args


@pytest.mark.parametrize(
    ("model", "sizes", "cause"),
    [("deepseek-v3", NO_DRAM, "Add --dram"), ("qwen3-coder-30b-a3b", TWO, "only for a latent")],
)
def test_context_parallelism_limits_sglangs_tiers(model, sizes, cause):
    engine, plan = deployed("sglang", sizes, model=model, tp=8, dcp=2)
    assert cause in engine.refusal(plan)


def test_lmcache_is_told_to_keep_an_ssd_hit_in_dram_as_the_simulation_does():
    # DRAM has lost the first prompt when that comes back, and HBM loses it again at once.
    trace = trace_of([[n] for n in (*range(10), 0, 10, 11, 0)], block_tokens=256, extra_tokens=1)
    ledger = replay(trace, ("vllm-lru", 2), ("lmcache-lru", 5), ("lmcache-lru", 100))
    assert ledger.hit_blocks[:, [10, 13]].T.tolist() == [[0, 0, 1], [0, 1, 0]]
    for tiers in (("dram", "ssd"), ("dram", "shared")):
        server = launched("lmcache", *tiers).replica.sidecar
        assert value_of("--l2-prefetch-policy", server) == "retain"


@pytest.mark.parametrize("sizes", [TWO, NO_DRAM])
def test_lmcache_retains_nothing_without_both_tiers(sizes):
    engine, plan = deployed("lmcache", sizes)
    assert "--l2-prefetch-policy" not in engine.launch(plan).sidecar
