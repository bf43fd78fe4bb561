"""Short ways to run the real replay engine."""

import numpy as np

from kvtune.cache.plan import TierSpec
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule, Placement
from kvtune.sim.replay import Replayer


def tier(policy, capacity_blocks, placement="write-through", is_shared=False):
    return TierSpec(PolicySpec.parse(policy), capacity_blocks, Placement(placement), is_shared)


def squared_cost(trace):
    """The first n blocks cost n squared, so that a block's depth shows in what its hit saves."""
    return np.arange(trace.longest_blocks + 1.0) ** 2


def replay(trace, *tiers, rule="prefix"):
    """Return the Ledger of a replay through tiers of (policy, capacity[, placement])."""
    replayer = Replayer(trace, squared_cost(trace), HitRule(rule))
    return replayer.run([tier(*spec) for spec in tiers]).ledger


def hits(trace, policy, capacity_blocks, rule="prefix"):
    """Return each request's hit blocks in one cache."""
    return replay(trace, (policy, capacity_blocks), rule=rule).hit_blocks[0].tolist()
