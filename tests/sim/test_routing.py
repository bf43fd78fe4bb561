from dataclasses import replace

import numpy as np
import pytest

from kvtune.sim.admission import entry_times_s
from kvtune.sim.fleet_run import percentile
from tests.support.serving import deployment, served, served_roundly
from tests.support.shared_data import shared_trace
from tests.support.traces import letters, trace_of


def replicas_of(trace, router, replicas=2):
    return served(trace, ("vllm-lru", 40), router=router, replicas=replicas).requests.replica


def test_round_robin():
    assert replicas_of(trace_of(letters("AAAAA")), "round-robin", 3).tolist() == [0, 1, 2, 0, 1]


def test_random_is_even_and_seeded():
    trace = trace_of(letters("A" * 900))
    chosen = replicas_of(trace, "random", 3)
    assert np.bincount(chosen) == pytest.approx([300] * 3, abs=45)
    assert (chosen == replicas_of(trace, "random", 3)).all()


def test_least_load_avoids_a_long_answer():
    trace = trace_of(letters("ABCD"), times_s=[0, 0.1, 0.2, 0.3], output_tokens=[400, 1, 1, 1])
    assert replicas_of(trace, "least-load").tolist() == [0, 1, 1, 1]


def test_sticky_follows_the_conversation_and_prefix_the_blocks():
    trace = trace_of(letters("AB CD CDE ABF"), conversations=["x", "y", "x", "y"])
    assert replicas_of(trace, "sticky").tolist() == [0, 1, 0, 1]
    assert replicas_of(trace, "prefix").tolist() == [0, 1, 1, 0]
    assert replicas_of(trace, "prefix-approx").tolist() == [0, 1, 1, 0]


def test_only_the_precise_router_knows_what_output_has_evicted():
    # The first answer fills replica 0, so AB is nowhere. With equal scores it is replica 1's turn.
    trace = trace_of(letters("AB C D ABE"), times_s=[0, 1, 2, 20], output_tokens=[1, 1, 39 * 16, 1])
    assert replicas_of(trace, "prefix").tolist() == [0, 1, 0, 1]
    assert replicas_of(trace, "prefix-approx").tolist() == [0, 1, 0, 0]


def test_a_hot_prefix_spills_over_to_an_idle_replica():
    trace = trace_of(letters("AB " * 9), times_s=[0] + [1] * 8, extra_tokens=9, output_tokens=9)
    assert set(replicas_of(trace, "prefix")[1:]) == {0, 1}


def test_a_conversation_is_held_until_its_working_set_fits():
    # Blocks come back after 10 s, so AB counts until 20 s. CD then keeps its own pace.
    trace = trace_of(
        letters("AB CD AB CD"), times_s=[0, 1, 10, 11], conversations=["x", "y", "x", "y"]
    )
    tight, roomy = (deployment(("lru", 4), admission_limit=limit) for limit in (0.75, 1))
    assert entry_times_s(trace, tight).tolist() == [0, 20, 10, 30]
    assert entry_times_s(trace, roomy).tolist() == [0, 1, 10, 11]


def routes(router, prompts, times_ms, *tiers, **options):
    """Over two replicas, on which a token takes 1 ms. A letter is a block of 100 tokens."""
    run = served_roundly(prompts, times_ms, *tiers, router=router, replicas=2, **options)
    return run.requests.replica.tolist()


def test_prefix_weighs_prefill_that_is_ahead_and_not_requests():
    # Replica 0 has 910 ms to do, and replica 1 at most 330 ms.
    assert routes("prefix", "ABCDEFGHI X Y Z W", [0] * 5) == [0, 1, 1, 1, 1]


@pytest.mark.parametrize(("ahead", "replica"), [("XYZ", 0), ("XYZW", 1)])
def test_prefix_leaves_a_hit_once_the_wait_costs_more(ahead, replica):
    # Replica 0 has 310 or 410 ms to do. Repeating AB takes 200 ms, and counts twice.
    assert routes("prefix", f"AB AB{ahead} ABC", [0, 1000, 1001]) == [0, 0, replica]


def test_prefix_counts_a_prompt_that_is_yet_to_be_computed():
    # Both replicas have 310 ms to do, and it is replica 0's turn.
    assert routes("prefix", "ABC DEF DEFG", [0] * 3) == [0, 1, 1]


def test_prefix_takes_idle_replicas_in_turn():
    prompts = [[user] * (1 + user % 7) for user in range(80)]
    trace = trace_of(prompts, times_s=[0] * 40 + list(range(10, 50)), output_tokens=3)
    assert replicas_of(trace, "prefix")[40:].tolist() == [0, 1] * 20


@pytest.mark.parametrize("router", ["llm-d", "llm-d-precise"])
@pytest.mark.parametrize(("prompt", "replica"), [("ABCX", 0), ("ABXY", 1)])
def test_llm_d_gives_the_prefix_3_and_the_queue_2(router, prompt, replica):
    # Replica 0 has the longer queue, and 4% of its pages in use: 3 x 3/4 > 2.08 > 3 x 2/4.
    assert routes(router, f"ABC ABC {prompt}", [0, 1, 2]) == [0, 0, replica]


@pytest.mark.parametrize(("pages", "replica"), [(14, 0), (13, 1)])
def test_llm_d_gives_kv_use_2(pages, replica):
    # A quarter of the prompt is on replica 0, where 5 pages are in use: 2 x 5/13 > 3/4 > 2 x 5/14.
    assert routes("llm-d", "ABCD AXYZ", [0, 1], ("lru", pages)) == [0, replica]


def test_only_llm_ds_precise_scorer_knows_of_dram_and_evictions():
    # Replica 0 loses A from HBM to C's output. With equal scores it is replica 1's turn.
    options = {"output_tokens": [1, 1, 590, 1]}
    prompts, times_ms = "A B C AD", [0, 1000, 2000, 3000]
    assert routes("llm-d", prompts, times_ms, ("lru", 7), **options)[-1] == 0
    assert routes("llm-d-precise", prompts, times_ms, ("lru", 7), **options)[-1] == 1
    assert routes("llm-d-precise", prompts, times_ms, ("lru", 7), ("lru", 9), **options)[-1] == 0


@pytest.mark.parametrize(("router", "last"), [("llm-d", 1), ("prefix-approx", 0)])
def test_the_benchmarks_router_sees_only_4096_tokens(router, last):
    # Replica 0 has a queue, so the long prompt goes to replica 1. To the benchmark's router,
    # both then have all of it. Each is a tie for that router, and goes in turn.
    start, tail = [7] * 256, [8] * 512
    trace = trace_of([start, start + tail, start + tail], times_s=[0, 0, 9])
    run = served(trace, ("lru", 900), router=router, replicas=2)
    assert run.requests.replica.tolist() == [0, 1, last]


@pytest.mark.parametrize(
    ("router", "held", "replica"),
    [("dynamo", "X", 0), ("dynamo", "XYZ", 1), ("dynamo-tuned", "XYZ", 0)],
)
def test_dynamo_adds_blocks_to_prefill_and_blocks_held(router, held, replica):
    # Replica 0 decodes, and hits AB. It scores 1.1 + (3 + 1 or 3), and replica 1 scores 3.1 + 3.
    # Tuned, that is 16 x 0 + 6 against 16 x 3.1 + 3.
    found = routes(router, f"AB{held} ABC", [0, 1000], output_tokens=[2000, 1])
    assert found == [0, replica]


def test_dynamo_counts_prefill_that_is_ahead():
    # Replica 0 holds 4 blocks. Replica 1 holds 3, and has 3.1 to prefill until 1,310 ms.
    for time_ms, replica in ((1300, 0), (1320, 1)):
        found = routes("dynamo", "ABCD EFG X", [0, 1000, time_ms], output_tokens=2000)
        assert found == [0, 1, replica]


def test_dynamo_forgets_a_request_that_has_its_answer():
    assert routes("dynamo", "ABCD E X", [0, 1, 1000], output_tokens=[1, 2000, 1]) == [0, 1, 0]


@pytest.mark.parametrize(("prompt", "replica"), [("AXY", 0), ("AXYZ", 1)])
def test_sglang_follows_a_match_of_over_three_tenths(prompt, replica):
    # 100 of 310 or 410 tokens. Otherwise it takes the replica with the fewest requests.
    assert routes("sglang", f"AB {prompt}", [0, 1]) == [0, replica]


def test_sglang_leaves_a_match_once_a_replica_is_over_64_requests_ahead():
    assert routes("sglang", "A " * 66, [0] * 66) == [0] * 65 + [1]


def test_prefix_balances_an_overloaded_fleet(shared):
    trace = shared_trace(shared, "conversation")
    trace = replace(trace, arrival_s=trace.arrival_s / 2)
    prefix, sticky = (
        served(trace, ("vllm-lru", 800), router=router, replicas=2)
        for router in ("prefix", "sticky")
    )
    assert percentile(sticky.ttft_s, 0.5) > 60
    assert np.bincount(prefix.requests.replica) == pytest.approx([12_031 / 2] * 2, rel=0.1)
    assert prefix.ttft_s.mean() < 1.05 * sticky.ttft_s.mean()
