"""The published prefix policies, on cases worked out by hand and against plain references."""

from dataclasses import replace

import numpy as np
import pytest

from kvtune.policies.core.interface import Moment
from kvtune.policies.prefix.reuse_rates import ReuseRates
from kvtune.traces.trace import Labels
from tests.support.driver import Driver
from tests.support.replays import hits, replay
from tests.support.traces import blocks_of, branching_prompts, capacities_for, letters, trace_of


def after_serving(trace, policy):
    """Return a driver whose cache is just full, with every prompt of `trace`."""
    driver = Driver(trace, policy, trace.unique_blocks)
    for request in range(len(trace)):
        assert driver.arrive(request) == []
        driver.use(driver.prompt(request))
        driver.release(driver.prompt(request))
    return driver


def eviction_order(text, policy, types=None, **columns):
    """Serve prompts whose blocks all have letters of their own, then empty the cache."""
    trace = trace_of(letters(text), **columns)
    if types:
        trace = replace(trace, request_type=Labels(np.array(types, np.int32), ("chat", "api")))
    names = list(dict.fromkeys(text.replace(" ", "")))
    _, evicted = after_serving(trace, policy).make_room(len(names))
    return "".join(names[block] for block in evicted)


@pytest.mark.parametrize(
    "policy",
    ["ttl", "tlru:tolerable_tokens=0", "marconi:compute_weight=0", "workload-aware:turn_classes=1"],
)
def test_each_is_lru_once_its_idea_is_switched_off(policy):
    for seed in range(4):
        prompts = branching_prompts(seed)
        trace = trace_of(prompts)
        for capacity in capacities_for(prompts):
            assert hits(trace, policy, capacity, "any") == hits(trace, "lru", capacity, "any")


def test_ttl_is_renewed_by_use_block_by_block():
    # A is used every 10 s, which is just in time. B waits for 20 s, and then both for 10.5 s.
    trace = trace_of(letters("AB A AB AB"), times_s=[0, 10, 20, 30.5])
    assert hits(trace, "ttl:ttl_s=10", 100, "any") == [0, 1, 1, 0]


def test_ttl_runs_from_the_release():
    driver = Driver(trace_of(letters("AB X X X"), times_s=[0, 50, 55, 61]), "ttl:ttl_s=10", 4)
    a, b = prompt = driver.prompt(0)
    driver.arrive(0)
    driver.use(prompt)
    assert driver.arrive(1) == []
    driver.release(prompt)
    assert driver.arrive(2) == []
    assert driver.arrive(3) == [b, a]


def test_what_expires_moves_to_an_exclusive_tier():
    trace = trace_of(letters("AB AB"), times_s=[0, 11])
    ledger = replay(trace, ("ttl:ttl_s=10", 9), ("lru", 9, "exclusive"))
    assert ledger.hit_blocks.tolist() == [[0, 0], [0, 2]]


TLRU = "tlru:tolerable_tokens=48:next_prompt_tokens=16"


def test_tlru_trims_every_tail_before_anything_else():
    # Blocks hold 16 tokens, so each conversation can spare (48 - 16) / 16 = 2.
    assert eviction_order("ABCD WXYZ", TLRU) == "DC" + "ZY" + "BA" + "XW"


def test_tlru_counts_the_answer_and_rounds_the_need_up():
    # One token of output leaves 31 to spare, which is one whole block.
    assert eviction_order("ABCD WXYZ", TLRU, output_tokens=[1, 0]) == "D" + "ZY" + "CBA" + "XW"


def test_tlru_keeps_a_shared_prefix_that_a_longer_prompt_needs():
    assert eviction_order("ABCDE AX", TLRU) == "ED" + "X" + "CB" + "A"


@pytest.mark.parametrize(("weight", "first"), [(0.05, "C"), (0.2, "X")])
def test_marconi_weighs_depth_against_recency(weight, first):
    # The leaves C, X and Z have recency 0, 0.1 and 1, and costs 5, 1 and 3, scaled to 1, 0 and 0.5.
    policy = f"marconi:compute_weight={weight}"
    assert eviction_order("ABC X YZ", policy, times_s=[0, 1, 10])[0] == first


def test_marconi_takes_only_leaves():
    # A is the cheapest block by far, but B, C and D hang below it.
    assert eviction_order("ABCD AX", "marconi:compute_weight=9") == "X" + "DCBA"


def plain_marconi_hits(prompts, capacity, weight):
    """Block by block, with one request a second and a block at depth d from 1 costing 2d - 1."""
    used_at, found = {}, []

    def leaves(pinned):
        idle = used_at.keys() - pinned
        return idle - {block[:-1] for block in idle}

    for time_s, prompt in enumerate(prompts):
        found.append(len(used_at.keys() & blocks_of(prompt)))
        pinned = set(blocks_of(prompt)[:capacity])
        excess = len(used_at.keys() | pinned) - capacity
        if excess > 0:
            assert len(leaves(pinned)) <= 16  # beyond that, the policy's scales lag
            seconds = np.ptp([used_at[leaf] for leaf in leaves(pinned)]) or np.inf
            depths = np.ptp([len(leaf) for leaf in leaves(pinned)]) or np.inf
        for _ in range(excess):
            ranks = [
                (used_at[leaf] / seconds + weight * len(leaf) / depths, used_at[leaf], leaf)
                for leaf in leaves(pinned)
            ]
            del used_at[min(ranks)[-1]]
        used_at.update(dict.fromkeys(pinned, time_s))
    return found


def test_marconi_against_a_plain_reference():
    weight = 1.2345  # makes no ties for rounding to break
    for seed in range(8):
        prompts = branching_prompts(seed)
        longest = max(map(len, prompts))
        for capacity in (longest, longest + 2, longest + 10):
            found = hits(trace_of(prompts), f"marconi:compute_weight={weight}", capacity, "any")
            assert found == plain_marconi_hits(prompts, capacity, weight), (seed, capacity)


@pytest.mark.parametrize(("lifespan_s", "first"), [(600, "B"), (1, "A")])
def test_workload_aware_expects_each_type_back_at_its_own_pace(lifespan_s, first):
    # Chat came back after 100 s and the API after 2 s. At 110 s, A has waited 10 s and B 4 s.
    # With a long lifespan A scores e^-0.1 = 0.90 and B e^-2 = 0.14. With one of 1 s,
    # A scores 0.90 x (1 - e^-0.01) = 0.009 and B 0.14 x (1 - e^-0.5) = 0.053.
    policy = f"workload-aware:turn_classes=1:lifespan_s={lifespan_s}"
    order = eviction_order("AABBX", policy, [0, 0, 1, 1, 0], times_s=[0, 100, 104, 106, 110])
    assert order[0] == first


@pytest.mark.parametrize("conversations", [None, list("aaabbxz")], ids=["inferred", "given"])
def test_workload_aware_tells_first_turns_from_later_ones(conversations):
    # First turns were continued after 1 s, and a second one after 100 s. So at 110 s, X, a first
    # turn of 2 s ago, scores e^-2, while the later turns of 9 and 7 s ago score e^-0.09 or more.
    text, times_s = "A AB ABC P PQ X Z", [0, 1, 101, 102, 103, 108, 110]
    order = eviction_order(
        text, "workload-aware:turn_classes=2", times_s=times_s, conversations=conversations
    )
    assert order == "X" + "CBA" + "QP" + "Z"


def test_reuse_rates_weigh_gaps_by_blocks_and_let_them_fade():
    trace = trace_of(letters("AB AB A"), times_s=[0, 4, 14])
    rates = ReuseRates.of(trace, turn_classes=1, half_life_s=10.0)
    rates.observe(Moment(0, 0.0))
    rates.observe(Moment(1, 4.0))
    assert rates.per_second(0) == pytest.approx(1 / 4)
    rates.observe(Moment(2, 14.0))  # two blocks after 4 s, at half their weight, and one after 10 s
    assert rates.per_second(0) == pytest.approx(1 / 7)
