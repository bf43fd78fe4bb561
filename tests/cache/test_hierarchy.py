import random
from itertools import product

import numpy as np
import pytest

from tests.support.reference_policies import REFERENCES
from tests.support.reference_replay import as_lists, reference_ledger
from tests.support.replays import hits, replay
from tests.support.shared_data import shared_trace
from tests.support.traces import branching_prompts, capacities_for, letters, trace_of

PLACEMENTS = ["write-through", "exclusive"]
LAYOUTS = [*product(PLACEMENTS), *product(PLACEMENTS, repeat=2)]


@pytest.mark.parametrize("layout", LAYOUTS, ids="+".join)
@pytest.mark.parametrize("rule", ["prefix", "any"])
def test_mixed_policies_match_the_reference(layout, rule):
    rng, lowest_tier_hits = random.Random(f"{layout} {rule}"), 0
    for seed in range(25):
        prompts = branching_prompts(seed)
        tiers = [
            (rng.choice(list(REFERENCES)), rng.choice(capacities_for(prompts)), placement)
            for placement in ("write-through", *layout)
        ]
        expected = reference_ledger(prompts, *tiers, rule=rule)
        assert as_lists(replay(trace_of(prompts), *tiers, rule=rule)) == expected, (seed, tiers)
        lowest_tier_hits += sum(expected["hit_blocks"][-1])
    assert lowest_tier_hits


def assert_tiers_add_up(trace, sizes):
    ledger = replay(trace, *(("lru", size, "exclusive") for size in sizes))
    expected = [hits(trace, "lru", int(total)) for total in np.cumsum(sizes)]
    assert ledger.hit_blocks.cumsum(axis=0).tolist() == expected, sizes


@pytest.mark.parametrize("tiers", [2, 3])
def test_exclusive_lru_tiers_are_one_lru_of_their_summed_size(tiers):
    for seed in range(15):
        prompts = branching_prompts(seed)
        sizes = random.Random(seed).choices(capacities_for(prompts)[:4], k=tiers)
        assert_tiers_add_up(trace_of(prompts), sizes)


def test_exclusive_lru_tiers_add_up_on_a_real_trace(shared):
    assert_tiers_add_up(shared_trace(shared, "conversation"), [100, 3900, 12_000])


def test_a_lower_tier_goes_on_from_where_the_hit_above_ended():
    # XY pushes D and C down. They return, and push X and Y down in turn.
    ledger = replay(trace_of(letters("ABCD XY ABCDE")), ("lru", 4), ("lru", 4, "exclusive"))
    assert ledger.hit_blocks.tolist() == [[0, 0, 2], [0, 0, 2]]
    assert ledger.written_blocks.tolist() == [[4, 2, 2], [0, 2, 3]]  # E doesn't fit above
    assert ledger.saved_cost.tolist() == [0, 0, 4**2]


@pytest.mark.parametrize(
    ("rule", "hit_blocks", "saved_cost", "holes"),
    [("prefix", 0, 0, 0), ("any", 2, 3**2 - 1**2, 1)],
)
def test_blocks_stranded_below_a_hole(rule, hit_blocks, saved_cost, holes):
    # A came in first, so X evicts it and leaves B and C.
    ledger = replay(trace_of(letters("A ABC X ABC")), ("fifo", 3), rule=rule)
    assert ledger.hit_blocks[0, -1] == hit_blocks
    assert (ledger.saved_cost[-1], ledger.holes[-1]) == (saved_cost, holes)
