"""What each engine accepts, and its flags. Llama-3.1-8B takes 131,072 B a token: 8,192 a GiB."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.engines.registry import ENGINES
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import EngineName, Placement
from kvtune.units import parse_size
from tests.support.advice import COST
from tests.support.traces import trace_of

HBM, TWO, THREE = {"hbm": 20}, {"hbm": 20, "dram": 100}, {"hbm": 20, "dram": 100, "ssd": 1000}
NO_DRAM = {"hbm": 20, "ssd": 1000}
REAL_ENGINES = [name for name in ENGINES if name != "any"]


def deployed(name, sizes_gib, model="llama-3.1-8b", block_tokens=64, **options):
    """Return an engine and its default plan."""
    replica = Replica(load_model(model), load_gpu("h100"), **options)
    rules = ENGINES[name].memory_rules(replica, sizes_gib)
    engine = ENGINES[name](replace(replica, rules=rules), block_tokens)
    blocks = {
        tier: parse_size(f"{gib}GiB").to_blocks(block_tokens, replica.kv_bytes_per_token)
        for tier, gib in sizes_gib.items()
    }
    return engine, engine.default_plan(blocks)


def value_of(flag, args):
    return dict(pairwise(args))[flag]


def connector_keys(launch):
    return json.loads(value_of("--kv-transfer-config", launch.args))["kv_connector_extra_config"]


def caveats(engine, plan, **written_bytes_per_s):
    return {notice.code: notice.message for notice in engine.caveats(plan, written_bytes_per_s)}


def policies(plans, level):
    return [plan.tiers[level].policy.text for plan in plans]


def test_an_unknown_engine_lists_the_known_ones(kvtune, letters):
    finished = kvtune("recommend", letters("ab"), "--model llama-3.1-8b --engine tgi")
    assert finished.code == 2
    assert all(name in finished.err for name in ("vllm", "sglang", "lmcache"))


def test_100_gib_is_a_total_for_vllm_and_53_gb_a_rank_for_sglang():
    launches = {}
    for name in REAL_ENGINES:
        engine, plan = deployed(name, TWO, tp=2)
        assert plan.tiers[1].capacity_blocks * 64 == 819_200
        launches[name] = engine.launch(plan)
    assert launches["vllm"].args == ["--tensor-parallel-size", "2", "--kv-offloading-size", "100"]
    assert launches["sglang"].args == [
        *("--tp-size", "2", "--enable-hierarchical-cache", "--hicache-size", "53")
    ]
    assert value_of("--l1-size-gb", launches["lmcache"].sidecar) == "100"
    assert [launch.engine for launch in launches.values()] == [
        "vLLM 0.35.0",
        "SGLang 1.0.1",
        "vLLM 0.35.0 with LMCache 0.5.7.post1",
    ]


@pytest.mark.parametrize("name", REAL_ENGINES)
def test_hbm_alone_needs_no_flags(name):
    engine, plan = deployed(name, HBM)
    launch = engine.launch(plan)
    assert (launch.args, launch.environment, launch.sidecar) == ([], {}, [])


@pytest.mark.parametrize("name", REAL_ENGINES)
@pytest.mark.parametrize("sizes", [HBM, TWO, THREE])
def test_every_plan_that_a_search_can_reach_has_flags_of_its_own(name, sizes):
    engine, default = deployed(name, sizes)
    reached = [default]
    for plan in reached:
        for level in range(len(sizes)):
            variants = engine.variants(plan, level)
            assert all(variant.tiers[level] != plan.tiers[level] for variant in variants)
            reached += [variant for variant in variants if variant not in reached]
    # SGLang: five policies, each written through or selectively, and three written back.
    # With HBM alone, it also has the plug-in. vLLM has it beside any lower tier.
    counts = {"vllm": [2, 10, 6], "sglang": [6, 13, 13], "lmcache": [2, 4, 8]}
    assert len({repr(engine.launch(plan)) for plan in reached}) == counts[name][len(sizes) - 1]
    assert len(reached) == counts[name][len(sizes) - 1]


@pytest.mark.parametrize("name", REAL_ENGINES)
def test_a_foreign_policy_and_an_exclusive_ssd_are_refused(name):
    engine, plan = deployed(name, THREE)
    assert engine.refusal(plan) is None
    for level, tier in enumerate(["HBM", "DRAM", "SSD"]):
        assert f"can't run s3fifo in {tier}" in engine.refusal(plan.with_policy(level, "s3fifo"))
    assert "exclusive" in engine.refusal(plan.changed(2, placement=Placement.EXCLUSIVE))


@pytest.mark.parametrize(("name", "value"), [("vllm", "fp8"), ("sglang", "fp8_e4m3")])
def test_the_kv_dtype_is_selected_or_else_noted(name, value):
    engine, plan = deployed(name, HBM, kv_dtype="fp8")
    assert engine.launch(plan).args == ["--kv-cache-dtype", value]
    engine, plan = deployed(name, HBM, kv_dtype="int4")
    assert "int4" in engine.launch(plan).notes[0]


@pytest.mark.parametrize(
    ("name", "block_tokens", "is_coarse"),
    [
        ("vllm", 64, False),
        ("vllm", 512, True),
        ("sglang", 1, False),
        ("sglang", 64, True),
        ("lmcache", 512, True),
    ],
)
def test_a_coarse_trace_is_pointed_out(name, block_tokens, is_coarse):
    trace = trace_of([[1, 2]], block_tokens=block_tokens)
    notices = FleetSpec(cost=COST, engine=EngineName(name)).deploy(trace).notices
    assert ("trace_too_coarse" in {notice.code for notice in notices}) == is_coarse


def test_a_latent_kv_is_kept_once_unless_each_rank_has_a_pool():
    # 2,978 blocks of 64 tokens at 70,272 B are 13.39 GB or 12.473 GiB a copy.
    sizes = {"hbm": 10, "dram": 99.79}
    engine, plan = deployed("vllm", sizes, model="deepseek-v3", tp=8)
    assert plan.tiers[1].capacity_blocks == 2978
    assert value_of("--kv-offloading-size", engine.launch(plan).args) == "12.473"
    assert "1/8" in caveats(engine, plan)["latent_kept_once"]
    engine, plan = deployed("lmcache", sizes, model="deepseek-v3", tp=8)
    assert value_of("--l1-size-gb", engine.launch(plan).sidecar) == "12.473"
    engine, plan = deployed("sglang", sizes, model="deepseek-v3", tp=8)
    assert value_of("--hicache-size", engine.launch(plan).args) == "13"
    assert "latent_kept_once" not in caveats(*deployed("vllm", TWO, tp=8))


@pytest.mark.parametrize(
    ("block_tokens", "tracker"), [(64, {}), (512, {"max_tracker_size": 512_000})]
)
def test_vllm_tracks_as_many_tokens_as_were_simulated(block_tokens, tracker):
    engine, plan = deployed("vllm", TWO, block_tokens=block_tokens)
    launch = engine.launch(plan.with_policy(1, "vllm-offload-arc:store_threshold=2"))
    assert connector_keys(launch) == {"eviction_policy": "arc", "store_threshold": 2} | tracker


def test_vllm_loads_the_plug_in():
    engine, plan = deployed("vllm", TWO)
    launch = engine.launch(plan.with_policy(1, "vllm-offload-forecast"))
    assert connector_keys(launch) == {
        "eviction_policy": "ForecastPolicy",
        "cache_policy_module_path": "kvtune.engines.vllm_plugin",
    }
    # 2 x 6,979,321,856 weights / (4 x 32 layers x 32 heads x 128)
    assert launch.environment == {"KVTUNE_COST_DOUBLING_TOKENS": "26624"}


def test_vllm_has_no_threshold_above_an_ssd():
    engine, plan = deployed("vllm", THREE)
    assert policies(engine.variants(plan, 1), 1) == ["vllm-offload-arc", "vllm-offload-forecast"]
    assert "rejects" in engine.refusal(plan.with_policy(1, "vllm-offload-lru:store_threshold=2"))


def test_vllm_reaches_an_ssd_with_or_without_dram():
    engine, plan = deployed("vllm", THREE)
    assert connector_keys(engine.launch(plan)) == {
        "spec_name": "TieringOffloadingSpec",
        "secondary_tiers": [{"type": "fs", "root_dir": "/path/to/ssd"}],
    }
    engine, plan = deployed("vllm", NO_DRAM)
    launch = engine.launch(plan)
    assert connector_keys(launch) == {"spec_name": "FSOffloadingSpec", "root_dir": "/path/to/ssd"}
    assert "--kv-offloading-size" not in launch.args
    assert any("/path/to/ssd" in note for note in launch.notes)


def test_vllm_says_how_fast_its_unbounded_ssd_fills():
    engine, plan = deployed("vllm", THREE)
    message = caveats(engine, plan, ssd=2**30 / 36)["ssd_unbounded"]
    assert "about 10 h" in message
    assert "--engine lmcache" in message
    assert "in about" not in caveats(engine, plan, ssd=0)["ssd_unbounded"]


def test_sglang_flags():
    engine, plan = deployed("sglang", THREE, tp=2)
    tlru = "sglang-tlru:threshold=2048:next_prompt_estimate=256"
    launch = engine.launch(plan.with_policy(0, tlru).with_policy(1, f"{tlru}:write=selective"))
    assert launch.args == [
        *("--tp-size", "2", "--radix-eviction-policy", "tlru"),
        *("--radix-eviction-policy-config", '{"threshold":2048,"next_prompt_estimate":256}'),
        *("--page-size", "64"),
        *("--enable-hierarchical-cache", "--hicache-size", "53"),
        *("--hicache-write-policy", "write_through_selective"),
        *("--hicache-storage-backend", "file"),
        *("--hicache-storage-backend-extra-config", '{"max_size":"536G","prefetch_threshold":64}'),
    ]
    assert launch.environment == {"SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR": "/path/to/ssd"}


def test_sglang_has_one_policy_and_one_way_to_write():
    engine, plan = deployed("sglang", TWO)
    back = plan.changed(1, placement=Placement.EXCLUSIVE)
    assert value_of("--hicache-write-policy", engine.launch(back).args) == "write_back"
    assert "one policy" in engine.refusal(plan.with_policy(1, "sglang-lfu"))
    assert "selectively" in engine.refusal(back.with_policy(1, "sglang-lru:write=selective"))
    lfu = back.with_policy(0, "sglang-lfu").with_policy(1, "sglang-lfu")
    assert "counts no hits" in engine.refusal(lfu)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"hbm": 0.1, "dram": 0.5}, "rounds down to 0"),
        ({"hbm": 1, "dram": 4, "ssd": 0.5}, "--ssd at least"),
    ],
)
def test_sglang_refuses_sizes_that_it_cannot_use(sizes, cause):
    engine, plan = deployed("sglang", sizes)
    assert cause in engine.refusal(plan)


def test_sglang_can_write_back_to_a_small_host_pool():
    engine, plan = deployed("sglang", {"hbm": 10, "dram": 5})
    assert "exclusive" in [other.tiers[1].placement for other in engine.variants(plan, 1)]


def test_lmcache_flags():
    engine, plan = deployed("lmcache", THREE)
    plan = plan.with_policy(1, "lmcache-lru:watermark=0.9").with_policy(
        2, "lmcache-lru:watermark=0.7"
    )
    launch = engine.launch(plan)
    assert launch.args == [
        "--kv-transfer-config",
        '{"kv_connector":"LMCacheMPConnector","kv_role":"kv_both"}',
    ]
    assert launch.sidecar[:-1] == [
        *("lmcache", "server", "--eviction-policy", "LRU", "--l1-size-gb", "100"),
        *("--eviction-trigger-watermark", "0.9", "--l2-prefetch-policy", "retain", "--l2-adapter"),
    ]
    assert json.loads(launch.sidecar[-1]) == {
        "type": "fs_native",
        "base_path": "/path/to/ssd",
        "max_capacity_gb": 1000,
        "eviction": {"eviction_policy": "LRU", "trigger_watermark": 0.7},
    }


def test_lmcache_keeps_no_dram_copy_without_a_dram_tier():
    engine, plan = deployed("lmcache", NO_DRAM)
    assert value_of("--l2-store-policy", engine.launch(plan).sidecar) == "skip_l1"


def test_lmcache_says_how_much_it_really_keeps():
    message = caveats(*deployed("lmcache", TWO))["watermark_eviction"]
    assert "64 to 80% of 100 GiB: 64 GiB to 80 GiB" in message
