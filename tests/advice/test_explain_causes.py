"""Each token's cause. A letter is a block of 100 tokens, and every prompt has 10 more."""

import json
import random

import numpy as np
import pytest

from kvtune.advice.explain.explain import Inquiry, explain
from kvtune.advice.fleet_spec import FleetSpec
from kvtune.models.catalog import load_model
from kvtune.models.replica import Replica
from kvtune.records.choices import EngineName, RouterName
from kvtune.sim.sweep import Sweeper
from kvtune.traces.shaping import with_output
from kvtune.units import parse_size
from tests.support.advice import COST
from tests.support.replays import tier
from tests.support.serving import ROUND_COST
from tests.support.traces import branching_prompts, letters, trace_of


def fleet_of(hbm=100, router="round-robin", engine="vllm", cost=ROUND_COST, **more):
    blocks = {name: more.pop(name) for name in ("dram", "ssd", "shared") if name in more}
    sizes = {name: parse_size(f"{n}blocks") for name, n in (blocks | {"hbm": hbm}).items()}
    choices = {"router": RouterName(router), "engine": EngineName(engine)}
    return FleetSpec(cost=cost, sizes=sizes, **choices, **more)


def explained(trace, fleet=None):
    return explain(trace, Inquiry(fleet, is_unlimited=fleet is None), Sweeper())


def worded(words, times_s=None, **more):
    prompts = letters(words + " ")
    times_s = times_s or range(0, 10 * len(prompts), 10)
    sizes = {"block_tokens": 100, "extra_tokens": 10, "output_tokens": 1} | more
    return trace_of(prompts, times_s=times_s, **sizes)


def tokens(report):
    return {"hit": report.hit_tokens} | {c.cause: c.tokens for c in report.causes if c.tokens}


def test_a_turn_repeats_the_partial_block_of_the_one_before():
    assert tokens(explained(worded("AB ABC"))) == {"hit": 200, "new": 310, "rounding": 10}


def test_evicted_says_from_where_how_long_before_and_what_would_have_kept_it():
    """XYZ and its partial block fill HBM at 10 s. AB is needed at 20 s, behind three blocks."""
    report = explained(worded("AB XYZ ABC"), fleet_of(hbm=4))
    assert tokens(report) == {"hit": 0, "new": 620, "evicted": 200, "rounding": 10}
    (eviction,) = report.evictions
    assert (eviction.tier, eviction.evicted_before_s, eviction.kept_by_tokens) == ("hbm", 10, 500)
    assert eviction.idle_s == pytest.approx(20 - 0.21)
    assert eviction.kept_by_bytes == 500 * 131_072
    times_s = {total.cause: total.prefill_time_s for total in report.causes}
    assert (times_s["evicted"], times_s["new"]) == pytest.approx((0.2, 0.62))
    (remedy,) = report.remedies
    assert (remedy.change, remedy.token_hit_ratio) == ("--dram 1GiB", 200 / 830)
    assert remedy.saved_prefill_time_s == pytest.approx(0.2)


def test_hits_are_by_tier_and_a_block_leaves_the_lowest_last():
    report = explained(worded("AB XYZ AB MNO PQR XYZ"), fleet_of(hbm=4, dram=6))
    assert [(each.tier, each.hit_tokens) for each in report.tiers] == [("hbm", 0), ("dram", 200)]
    assert [(each.tier, each.tokens) for each in report.evictions] == [("dram", 300)]


def test_a_threshold_admits_nothing_the_first_time():
    policies = {"dram": tier("vllm-offload-lru:store_threshold=2", 0)}
    report = explained(worded("AB XYZ ABC"), fleet_of(hbm=4, dram=50, policies=policies))
    assert tokens(report) == {"hit": 0, "new": 620, "not_admitted": 200, "rounding": 10}
    assert report.remedies[0].change == "The engine's default policies"


def test_a_request_that_never_fits_is_not_admitted():
    report = explained(worded("AB ABCDEF"), fleet_of(hbm=4))
    assert tokens(report) == {"hit": 0, "new": 610, "not_admitted": 200, "rounding": 10}
    assert "requests_rejected" in [notice.code for notice in report.warnings]


def test_on_another_replica():
    report = explained(worded("AB ABC"), fleet_of(servers=2))
    assert tokens(report) == {"hit": 0, "new": 310, "other_replica": 200, "rounding": 10}
    assert report.remedies[0].token_hit_ratio == 200 / 520


def test_a_turn_can_come_before_the_answer_that_it_repeats():
    """The answer would fill block C after 300 ms, and the next turn is there at 250."""
    answers = with_output(worded("AB ABCD", [0, 0.25], output_tokens=[150, 1]), reused=True)
    found = tokens(explained(answers, fleet_of()))
    assert found == {"hit": 200, "new": 320, "still_computing": 100}


def test_a_chunk_of_256_tokens_loses_the_rest():
    trace = worded("ABCDEF STUVWX ABCDEFG", block_tokens=64, extra_tokens=0)
    found = tokens(explained(trace, fleet_of(hbm=7, dram=100, engine="lmcache")))
    assert found == {"hit": 256, "new": 13 * 64, "rounding": 128}


def test_the_last_token_is_always_run():
    found = tokens(explained(worded("AB AB", extra_tokens=0), fleet_of()))
    assert found == {"hit": 100, "new": 200, "rounding": 100}


def test_a_window_is_kept_only_where_a_prompt_ended():
    cost = COST.resharded(Replica(load_model("gpt-oss-120b"), COST.replica.gpu, tp=2))
    trace = worded("ABCDEFGH ABCDXYZW", block_tokens=64)
    found = tokens(explained(trace, fleet_of(hbm=1000, cost=cost)))
    assert found == {"hit": 0, "new": 12 * 64 + 20, "no_resume_point": 256}


def test_a_salt_keeps_apart(kvtune, tmp_path):
    row = {"input_length": 1100, "output_length": 1, "hash_ids": [1, 2, 3]}
    rows = [row | {"timestamp": n, "cache_salt": salt} for n, salt in enumerate("aba")]
    (path := tmp_path / "salted.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = kvtune("explain", path, "--json").document
    causes = {each["cause"]: each["tokens"] for each in report["causes"]}
    assert (report["hit_tokens"], causes["kept_apart"]) == (1024, 1024)


def test_a_turn_that_parts_from_the_last_has_a_changed_prefix():
    report = explained(worded("SQ SABC SXYZW", conversations="bcc"))
    assert tokens(report) == {"hit": 200, "new": 620, "changed_prefix": 310}
    assert report.findings == []


@pytest.mark.parametrize("seed", range(40))
def test_hits_and_causes_add_up_to_the_input(seed):
    rng, prompts = random.Random(seed), branching_prompts(seed, requests=120)
    trace = trace_of(
        prompts,
        times_s=np.cumsum([rng.choice([0, 0.01, 1]) for _ in prompts]),
        block_tokens=rng.choice([16, 64, 512]),
        extra_tokens=[rng.choice([0, 7]) for _ in prompts],
        output_tokens=[rng.choice([0, 1, 90]) for _ in prompts],
        conversations=[rng.randrange(9) for _ in prompts] if seed % 2 else None,
    )
    trace = with_output(trace, reused=True) if seed % 3 == 0 else trace
    model = "gpt-oss-120b" if seed % 4 == 0 else "llama-3.1-8b"
    blocks = trace.longest_blocks + 512 // trace.block_tokens
    lower = dict.fromkeys(rng.choice([[], ["dram"], ["dram", "ssd"], ["shared"]]), 3 * blocks)
    fleet = fleet_of(
        hbm=rng.choice([2, 8] if seed % 4 == 0 else [1, 2]) * blocks,
        router=rng.choice(["random", "prefix"]),
        engine=rng.choice(["vllm", "lmcache"] if seed % 4 else ["vllm"]),
        cost=COST.resharded(Replica(load_model(model), COST.replica.gpu, tp=2)),
        servers=(servers := rng.choice([1, 3])),
        prefill_servers=rng.choice([0, 0, servers - 1]),
        **lower,
    )
    for report in (explained(trace), explained(trace, fleet)):
        assert sum(tokens(report).values()) == trace.input_tokens.sum()
        assert min(tokens(report).values()) >= 0
        assert sum(each.hit_tokens for each in report.tiers) == report.hit_tokens
        for window in report.timeline:
            assert window.hit_tokens + sum(window.cause_tokens.values()) == window.input_tokens
