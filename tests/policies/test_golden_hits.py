import pytest

from kvtune.policies.registry import POLICIES
from kvtune.sim.replay import Replayer
from kvtune.sim.sweep import Sweeper
from tests.support.replays import hits, squared_cost, tier
from tests.support.shared_data import generated_rows, generated_trace, golden_rows, shared_trace

# How far a policy may be from libcachesim, as a share of its hits.
EXACT = ("lru", "fifo", "lfu", "arc", "belady", "clock", "sieve", "slru", "twoq")
TOLERANCES = {**dict.fromkeys(EXACT, 0), "s3fifo": 0.01, "gdsf": 0.01, "lirs": 0.02, "lecar": 0.05}
# libcachesim's scores well under a textbook one with ageing, so its rows are a floor.
NO_WORSE = ("wtinylfu",)


def test_every_row_of_the_ideal_hits(shared):
    rows = golden_rows(shared, "ideal_hits")
    for name in dict.fromkeys(row["trace"] for row in rows):
        trace = shared_trace(shared, name)
        expected = {
            (row["policy"], int(row["capacity_blocks"])): int(row["hit_blocks"])
            for row in rows
            if row["trace"] == name
        }
        plans = [[tier(*cache)] for cache in expected]
        outcomes = Sweeper().run(Replayer(trace, squared_cost(trace)), plans)
        found = [outcome.ledger.hit_blocks.sum() for outcome in outcomes]
        assert dict(zip(expected, found, strict=True)) == expected, name


def hits_beside_libcachesim(policy):
    """Return our hits and libcachesim's at each capacity that it was run with."""
    rows = [row for row in generated_rows("libcachesim_hits") if row["policy"] == policy]
    assert rows
    trace = generated_trace("zipf_keys")
    return [
        (sum(hits(trace, policy, int(row["capacity_blocks"]))), int(row["hits"])) for row in rows
    ]


@pytest.mark.parametrize(("policy", "tolerance"), TOLERANCES.items())
def test_single_blocks_hit_as_in_libcachesim(policy, tolerance):
    for found, expected in hits_beside_libcachesim(policy):
        assert abs(found - expected) <= tolerance * expected


@pytest.mark.parametrize("policy", NO_WORSE)
def test_single_blocks_hit_no_less_than_in_libcachesim(policy):
    for found, floor in hits_beside_libcachesim(policy):
        assert found >= floor


def test_every_policy_that_libcachesim_has_is_compared():
    measured = {row["policy"] for row in generated_rows("libcachesim_hits")}
    assert measured & set(POLICIES) == {*TOLERANCES, *NO_WORSE}
