"""`recommend` under load: pins, replicas and the overload warning."""

import random

import numpy as np
import pytest

from kvtune.advice.load import traffic_of_one_replica
from kvtune.policies.registry import POLICIES
from kvtune.records.choices import RouterName
from kvtune.sim.replay import Replayer
from kvtune.traces.load import load_trace
from tests.support.advice import COST, advise
from tests.support.replays import hits, squared_cost, tier
from tests.support.serving import served
from tests.support.traces import branching_prompts, capacities_for, letters, trace_of


def hits_with_pins(trace, ends_before, *tiers):
    simulation = Replayer(trace, squared_cost(trace), ends_before=np.array(ends_before))
    return simulation.run([tier(*spec) for spec in tiers]).ledger.hit_blocks.sum(axis=0)


def test_what_a_running_request_pins_is_no_room_for_others():
    # B runs to the end. Its block and its output's two leave room for three, not for A C D E.
    trace = trace_of(letters("BACDEA"), block_tokens=64, output_tokens=[129, 0, 0, 0, 0, 0])
    assert hits_with_pins(trace, [1, 2, 3, 4, 5, 6], ("lru", 6))[-1] == 1
    assert hits_with_pins(trace, [6, 2, 3, 4, 5, 6], ("lru", 6))[-1] == 0
    assert hits_with_pins(trace, [6, 2, 3, 4, 5, 6], ("lru", 7))[-1] == 1


@pytest.mark.parametrize("policy", POLICIES)
def test_any_overlaps_fit_any_cache(policy):
    for seed in range(6):
        prompts, rng = branching_prompts(seed), random.Random(seed)
        trace = trace_of(prompts, block_tokens=32, extra_tokens=seed % 2, output_tokens=40)
        ends_before = [request + rng.choice([1, 3, 50]) for request in range(len(trace))]
        unlimited = hits_with_pins(trace, ends_before, ("lru", 10_000))
        for capacity in capacities_for(prompts):
            assert (hits_with_pins(trace, ends_before, (policy, capacity)) <= unlimited).all()


def long_prompts(count, distinct, gap_s, **more):
    ids = [[n % distinct] * 16 for n in range(count)]
    return trace_of(ids, times_s=np.arange(count) * gap_s, block_tokens=512, **more)


def codes(advice):
    return [warning.code for warning in advice.warnings]


def test_long_answers_take_the_room_of_prompts():
    # Ten prompts fit, but not beside the answers of the two or three that are running.
    trace = long_prompts(60, 10, 5.0, extra_tokens=1, output_tokens=2000)
    loaded, idle = (advise(trace, "vllm", hbm="161blocks", ignore_load=x) for x in (False, True))
    assert idle.default.tiers[0].hit_tokens == 50 * 8192
    assert loaded.default.tiers[0].hit_tokens < 0.9 * 50 * 8192
    assert 0.2 < loaded.load.pinned_hbm_ratio < 0.4
    assert idle.load is None


def test_replicas_split_the_load_that_one_cannot_serve():
    trace = long_prompts(200, 200, 0.1)  # each takes 0.27 s
    one, four = (advise(trace, "vllm", hbm="100blocks", replicas=count) for count in (1, 4))
    assert (one.load.overloaded, "overloaded" in codes(one)) == (True, True)
    assert (four.load.overloaded, "overloaded" in codes(four)) == (False, False)
    assert four.trace.requests == pytest.approx(50, abs=5)


def test_a_quiet_day_does_not_hide_an_overload():
    # Request n waits n * 0.17 s, so all but 180 of 600 wait half a minute.
    times_s = [*(n / 10 for n in range(600)), 172_800]
    trace = trace_of([[n] * 16 for n in range(601)], times_s=times_s, block_tokens=512)
    assert traffic_of_one_replica(trace, COST, {"hbm": 100}, 1, RouterName.PREFIX).load.overloaded


def test_the_router_decides_what_a_replica_can_reuse():
    trace = long_prompts(300, 13, 1.0, extra_tokens=1)
    blind, aware = (
        advise(trace, "vllm", hbm="90blocks", replicas=3, router=router).default.token_hit_ratio
        for router in (RouterName.ROUND_ROBIN, RouterName.PREFIX)
    )
    assert (blind, aware > 0.9) == (0, True)


@pytest.mark.parametrize("policy", ["lru", "arc", "lru:probation=0.2"])
def test_pinned_replays_come_closer_to_the_scheduler(pytestconfig, policy):
    trace = load_trace([pytestconfig.rootpath / "sample_traces/shared-prefix.jsonl.gz"])
    traffic = traffic_of_one_replica(trace, COST, {"hbm": 512}, 1, RouterName.PREFIX)
    scheduled = served(trace, (policy, 512)).requests.hit_tokens.sum() / trace.block_tokens
    pinned = hits_with_pins(trace, traffic.ends_before, (policy, 512)).sum()
    unpinned = sum(hits(trace, policy, 512))
    assert abs(pinned - scheduled) < abs(unpinned - scheduled) / 2


def test_a_slow_ssd_is_told_the_bandwidth_at_which_it_would_pay():
    # 8,192 tokens are 1.07 GB, and take 0.267 s to compute.
    trace = long_prompts(40, 10, 2.0, extra_tokens=1)
    cost = COST.overridden(ssd_bytes_per_s=1e9)
    advice = advise(trace, "vllm", cost, hbm="20blocks", ssd="500blocks")
    (warning,) = (warning for warning in advice.warnings if warning.code == "tier_too_slow")
    assert "at 1 GB/s" in warning.message
    assert "from about 4.0" in warning.message
