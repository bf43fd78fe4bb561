"""A real SGLang server beside kvtune's predictions, its request log, and its parser of flags."""

import random
from dataclasses import replace
from urllib.error import HTTPError

import pytest

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.launches import launches
from kvtune.models.catalog import load_model
from kvtune.models.replica import Replica
from kvtune.records.choices import EngineName, RouterName
from kvtune.sim.fleet import run_fleet
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from kvtune.units import parse_size
from tests.support.advice import COST
from tests.support.servers import call
from tests.support.sglang_server import complete, parse_flags, sglang_server
from tests.support.traces import branching_prompts, trace_of

POOL_TOKENS = 2560
# With pages, SGLang makes room for one more than a prompt needs.
PAGED = {"page_tokens": 64, "pool_tokens": POOL_TOKENS - 64}
LOG_FLAGS = ["--log-requests", "--log-requests-level", "3", "--log-requests-format", "json"]
SALTED = list(range(100, 200))
NAMESPACES = [{}, {}, {"cache_salt": "a"}, {"cache_salt": "a"}, {"extra_key": "a"}]


def draw_prompts():
    """Shared segments of 50 tokens, so that prompts part and end inside pages of 64."""
    rng = random.Random(0)
    return [
        [10 + segment for segment in segments for _ in range(50)]
        + [1000 + number] * rng.randint(1, 40)
        for number, segments in enumerate(branching_prompts(7, 150))
    ]


PROMPTS = draw_prompts()


def deployed(trace, *lower_tiers, pool_tokens=POOL_TOKENS, **fleet):
    sizes = {"hbm": parse_size(f"{pool_tokens}tokens")}
    sizes |= dict.fromkeys(lower_tiers, parse_size("1000GiB"))
    fleet = {"cost": COST, "concurrency": 1} | fleet
    return FleetSpec(engine=EngineName.SGLANG, sizes=sizes, **fleet).deploy(trace)


def load(output_tokens):
    return trace_of(PROMPTS, block_tokens=1, output_tokens=output_tokens)


def predicted(trace, policy="sglang-lru", **fleet):
    deployment = deployed(trace, **fleet).deployment
    plan = deployment.plan.with_policy(0, policy)
    return run_fleet(trace, replace(deployment, plan=plan)).requests.hit_tokens.tolist()


def served(url, output_tokens):
    call(f"{url}/flush_cache?timeout=60", {})
    return [complete(url, prompt, output_tokens) for prompt in PROMPTS]


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    """Its folder, and the hits of the load and then of one prompt in several namespaces."""
    folder, fleet = tmp_path_factory.mktemp("sglang"), deployed(load(1))
    flags = launches(fleet, fleet.deployment.plan).replica.args
    flags += ["--enable-cache-report", *LOG_FLAGS]
    flags += ["--log-requests-target", "stdout", folder / "logs"]
    with sglang_server(folder, POOL_TOKENS, flags) as url:
        hits = served(url, 1)
        with pytest.raises(HTTPError):
            complete(url, [5] * 2 * POOL_TOKENS)
        return folder, hits, [complete(url, SALTED, 3, **keys) for keys in NAMESPACES]


@pytest.fixture(scope="module")
def slru_hits(tmp_path_factory):
    """By output length, under a plan that skips its SSD and so keeps that tier's pages."""
    fleet = deployed(load(1), "ssd")
    plan = fleet.deployment.plan.down_to(0).with_policy(0, "sglang-slru")
    flags = [*launches(fleet, plan).replica.args, "--enable-cache-report"]
    with sglang_server(tmp_path_factory.mktemp("sglang"), POOL_TOKENS, flags) as url:
        return {output_tokens: served(url, output_tokens) for output_tokens in (1, 12)}


def test_the_default_policy_hits_as_predicted_on_every_request(default_run):
    _, hits, _ = default_run
    assert hits == predicted(load(1))
    assert hits != predicted(load(1), "sglang-slru")


def test_slru_in_pages_of_64_hits_as_predicted_on_every_request(slru_hits):
    assert slru_hits[1] == predicted(load(1), "sglang-slru", **PAGED)
    assert slru_hits[1] != predicted(load(1), **PAGED)


def test_with_answers_and_the_whole_pool_the_hit_ratio_is_within_a_point(slru_hits):
    expected = predicted(load(12), "sglang-slru", page_tokens=64)
    assert abs(sum(slru_hits[12]) - sum(expected)) < 0.01 * sum(map(len, PROMPTS))


@pytest.mark.parametrize("written", ["logs", "sglang.log"])
def test_its_log_is_a_trace_that_gives_its_hits_again(default_run, written):
    folder, hits, salted_hits = default_run
    trace = load_trace([folder / written], ReadOptions(block_tokens=1))
    assert salted_hits == [0, 99, 0, 99, 0]
    assert trace.origin.settings["format"] == "sglang"
    assert [notice.code for notice in trace.origin.warnings] == ["unfinished_requests"]
    assert trace.input_tokens.tolist() == [*map(len, PROMPTS), *[100] * 5]
    assert trace.output_tokens.tolist() == [1] * len(PROMPTS) + [3] * 5
    assert trace.served_hit_tokens.tolist() == predicted(trace) == hits + salted_hits


def printed_flags(*tiers, model="llama-3.1-8b", replica=(), **fleet):
    """Those of the default plan, and of each plan one step of the search away."""
    cost = COST.resharded(Replica(load_model(model), COST.replica.gpu, **dict(replica)))
    found = deployed(load(1), *tiers, cost=cost, **fleet)
    default = found.deployment.plan
    others = (p for level in range(len(tiers) + 1) for p in found.engine.variants(default, level))
    sides = (side for plan in (default, *others) for side in launches(found, plan)[:2])
    return [side.args for side in sides if side]


def test_its_parser_accepts_every_kind_of_flag_that_is_printed(tmp_path):
    tiered = [("dram",), ("dram", "ssd"), ("dram", "shared"), ("ssd",), ("shared",)]
    resolved = [flags for tiers in tiered for flags in printed_flags(*tiers)]
    resolved += printed_flags("ssd", servers=2, prefill_servers=1)[:2]
    resolved += printed_flags(servers=2, router=RouterName.DYNAMO)[:1]
    # These suit other models and devices than the stub, so they are only parsed.
    quantized = {"kv_dtype": "fp8", "weight_dtype": "fp8", "memory_share": 0.8}
    sharded = {"tp": 8, "ep": 8, "attention_dp": 2, "dcp": 2}
    parsed = [
        *printed_flags(model="gpt-oss-120b"),
        *printed_flags(model="qwen3-next-80b-a3b", replica={"state_dtype": "float32"}),
        *printed_flags(model="deepseek-v3", replica=sharded)[:1],
        *printed_flags(replica=quantized)[:1],
    ]
    no_storage = ["--enable-hierarchical-cache", "--hicache-host-memory-mode", "buffer_only"]
    wrong = [(["--radix-eviction-policy", "arc"], False), (no_storage, True)]
    cases = [(flags, True) for flags in resolved] + [(flags, False) for flags in parsed]
    outcomes = parse_flags(tmp_path, wrong + cases)
    assert outcomes[0] == {"error": "SystemExit(2)"}
    assert "requires a storage backend" in outcomes[1]["error"]
    for (flags, _), outcome in zip(cases, outcomes[2:], strict=True):
        assert "error" not in outcome, flags
        if "--hicache-storage-backend" in flags:
            assert outcome["page_size"] == 64
        if "buffer_only" in flags:
            assert outcome["hicache_ratio"] == 1.2
