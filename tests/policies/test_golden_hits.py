import pytest

from kvtune.policies.registry import POLICIES
from kvtune.replay.simulation import Simulation
from kvtune.replay.sweep import Sweeper
from tests.support.replays import hits, squared_cost, tier
from tests.support.shared_data import golden_rows, shared_trace

# How far a policy may be from libcachesim, as a share of its hits.
TOLERANCES = {"lru": 0, "fifo": 0, "lfu": 0, "arc": 0, "belady": 0, "s3fifo": 0.01}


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
        outcomes = Sweeper().run(Simulation(trace, squared_cost(trace)), plans)
        found = [outcome.ledger.hit_blocks.sum() for outcome in outcomes]
        assert dict(zip(expected, found, strict=True)) == expected, name


@pytest.mark.parametrize(("policy", "tolerance"), TOLERANCES.items())
def test_single_blocks_hit_as_in_libcachesim(shared, policy, tolerance):
    rows = [row for row in golden_rows(shared, "libcachesim_hits") if row["policy"] == policy]
    assert rows
    for row in rows:
        found = sum(hits(shared_trace(shared, "zipf"), policy, int(row["capacity_blocks"])))
        assert abs(found - int(row["hits"])) <= tolerance * int(row["hits"]), row


def test_every_policy_that_libcachesim_has_is_compared(shared):
    measured = {row["policy"] for row in golden_rows(shared, "libcachesim_hits")}
    assert measured & set(POLICIES) == set(TOLERANCES)
