"""`recommend` under load: pins, queues, replicas and overload."""

import numpy as np
import pytest

from kvtune.advice.screen import split_by_replica
from kvtune.records.choices import HitRule, RouterName
from tests.support.advice import COLD_S, COST, advise
from tests.support.replays import hits
from tests.support.traces import letters, trace_of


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
    assert (four.trace.requests, four.default.input_tokens) == (200, 50 * 8192)
    assert four.default.prefill_time_s == pytest.approx(50 * 0.2668, rel=1e-3)
    assert one.default.ttft_p99_s == pytest.approx(198 * COLD_S - 19.7, rel=1e-3)  # the 198th's


def test_a_quiet_day_does_not_hide_an_overload():
    # Request n waits n * 0.17 s, so all but 180 of 600 wait half a minute.
    times_s = [*(n / 10 for n in range(600)), 172_800]
    trace = trace_of([[n] * 16 for n in range(601)], times_s=times_s, block_tokens=512)
    assert advise(trace, "vllm", hbm="100blocks").load.overloaded


def test_the_router_decides_what_a_replica_can_reuse():
    trace = long_prompts(300, 13, 1.0, extra_tokens=1)
    blind, aware = (
        advise(trace, "vllm", hbm="90blocks", replicas=3, router=router).default.token_hit_ratio
        for router in (RouterName.ROUND_ROBIN, RouterName.PREFIX)
    )
    assert (blind, aware > 0.9) == (0, True)


@pytest.mark.parametrize("router", [RouterName.PREFIX, RouterName.PREFIX_APPROX])
def test_sizes_count_on_the_router_to_follow_a_larger_cache(router):
    # HBM holds one prompt, so today a prompt goes anywhere. With room, only its first use misses.
    trace = long_prompts(39, 13, 1.0, extra_tokens=1)
    advice = advise(trace, "vllm", hbm="20blocks", replicas=3, router=router)
    assert advice.default.token_hit_ratio == 0
    assert advice.sizing.lru_curve[-1].token_hit_ratio == pytest.approx(26 * 8192 / (39 * 8193))


def test_in_the_screen_replicas_share_nothing():
    trace = trace_of(letters("AB ABC AB ABC AD"))
    assert hits(split_by_replica(trace, np.array([0, 1, 0, 0, 1])), "lru", 99) == [0, 0, 2, 2, 1]


def test_refused_requests_are_left_out_of_every_figure():
    trace = trace_of(letters("A BCDEFG A"), block_tokens=512, extra_tokens=1)
    advice = advise(trace, "vllm", hbm="4blocks")
    assert (advice.default.input_tokens, advice.default.token_hit_ratio) == (1026, 512 / 1026)
    assert advice.sizing.fp8.token_hit_ratio == 512 / 1026  # though fp8 would fit the third
    assert "requests_exceed_hbm" in codes(advice)


def test_hits_after_a_miss_are_only_replayed():
    advice = advise(long_prompts(40, 10, 0.01), hbm="99blocks", hit_rule=HitRule.ANY, replicas=2)
    assert (advice.load, advice.screened) == (None, [])
    assert "load_not_simulated" in codes(advice)


def test_a_slow_ssd_is_told_the_bandwidth_at_which_it_would_pay():
    # 8,192 tokens are 1.07 GB, and take 0.267 s to compute.
    trace = long_prompts(40, 10, 2.0, extra_tokens=1)
    cost = COST.overridden(ssd_bytes_per_s=1e9)
    advice = advise(trace, "vllm", cost, hbm="20blocks", ssd="500blocks")
    (warning,) = (warning for warning in advice.warnings if warning.code == "tier_too_slow")
    assert "at 1 GB/s" in warning.message
    assert "from about 4.0" in warning.message
