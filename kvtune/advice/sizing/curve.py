"""Prefill time at any tier sizes, estimated from the exact LRU curve without a replay."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np

from kvtune.advice.trials import Trials
from kvtune.analysis.lru_curve import LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.cache.plan import Plan, TierSpec
from kvtune.records.choices import Placement
from kvtune.records.common import CacheResult
from kvtune.records.sizing import ReplayedSize

WARM_UP_SHARE = 0.25  # of the requests; a cache that fills later has been seen too briefly
LMCACHE_HELD_SHARE = 0.72  # its watermark keeps it between 64 and 80% full
_GRID_POINTS = 96
_SPAN_BELOW = 8  # a factor

BySize = Callable[[int], float]


class SizeCurve:
    """Under LRU, a tier serves the reuses between the reach of the tiers above and its own.

    A tier's *reach* is the number of distinct blocks that it and those above hold together.
    """

    def __init__(self, trials: Trials) -> None:
        self.trials = trials
        accounting, trace = trials.accounting, trials.accounting.trace
        reuses = find_reuses(trace)
        self.lru = LruCurve(accounting, reuses)
        self.hit_blocks = cache(self.lru.hit_blocks)
        self._saved_flops = cache(self.lru.saved_cost)
        self.uncached_s = float(
            trials.cost.compute_time_s(trace.input_tokens, accounting.prompt_cost).sum()
        )
        early_requests = math.ceil(WARM_UP_SHARE * len(trace))
        reused_early = reuses.blocks[reuses.request < early_requests].sum(dtype=np.int64)
        self._early_distinct_blocks = int(trace.blocks[:early_requests].sum() - reused_early)
        grid = np.geomspace(1, max(self.lru.saturation_blocks, 1), _GRID_POINTS)
        self._grid_blocks: list[int] = np.unique(np.rint(grid).astype(np.int64)).tolist()

    def time_s(self, plan: Plan) -> float:
        cost, block_tokens = self.trials.cost, self.trials.accounting.trace.block_tokens
        load_s, hit_tokens, reach = 0.0, 0, 0
        for level, name in enumerate(plan.names):
            reach = min(reach_blocks(down_to(plan, level)), self.lru.saturation_blocks)
            tokens_above, hit_tokens = hit_tokens, self.hit_blocks(reach) * block_tokens
            load_s += cost.load_time_s(name, hit_tokens - tokens_above)
        saved_s = cost.compute_time_s(hit_tokens, self._saved_flops(reach))
        # A hit doesn't spare a request its overhead.
        saved_s -= cost.request_overhead_s if hit_tokens else 0
        return self.uncached_s - saved_s + load_s

    def saving_s(self, plan: Plan, level: int) -> BySize:
        """What a tier saves against going without it, by its capacity."""
        without_s = self.time_s(plan.without(level))
        return lambda blocks: without_s - self.time_s(plan.changed(level, capacity_blocks=blocks))

    def sizes_blocks(self, plan: Plan, level: int) -> list[int]:
        """Rising capacities for a tier, from one that adds something to one that hits all."""
        above = reach_blocks(down_to(plan, level - 1))
        reaches = [*(reach for reach in self._grid_blocks if reach > above), above + 1]
        return sorted({capacity_for_reach(plan, level, reach) for reach in reaches})

    def points(self, plan: Plan) -> list[CacheResult]:
        """The curve from well below the plan's first tier to the size that hits all."""
        least_blocks = min(plan.tiers[0].capacity_blocks, self._grid_blocks[-1]) / _SPAN_BELOW
        result = self.trials.accounting.cache_result
        return [
            result(blocks, self.hit_blocks(blocks), self._saved_flops(blocks))
            for blocks in self._grid_blocks
            if blocks >= least_blocks
        ]

    def replayed(self, plan: Plan, level: int) -> ReplayedSize:
        result, blocks = self.trials[plan].result, plan.tiers[level].capacity_blocks
        return ReplayedSize(
            capacity_blocks=blocks,
            capacity_bytes=blocks * self.trials.block_bytes(plan.names[level]),
            token_hit_ratio=result.token_hit_ratio,
            prefill_time_s=result.prefill_time_s,
            trace_limited=reach_blocks(down_to(plan, level)) > self._early_distinct_blocks,
        )


def smallest_with(share: float, saving_s: BySize, sizes_blocks: list[int]) -> int:
    """The least capacity that saves `share` of the most that any of the sizes saves.

    A slow tier can lose on shallow blocks and win on deep ones, so scan before bisecting.
    """
    wanted_s = share * max(map(saving_s, sizes_blocks))
    first = next(i for i, blocks in enumerate(sizes_blocks) if saving_s(blocks) >= wanted_s)
    between = range(sizes_blocks[max(first - 1, 0)], sizes_blocks[first] + 1)
    return between[bisect_left(between, wanted_s, key=saving_s)]


def down_to(plan: Plan, level: int) -> Plan:
    """The plan without the tiers below `level`."""
    return Plan(plan.names[: level + 1], plan.tiers[: level + 1])


def reach_blocks(plan: Plan) -> int:
    for level, tier in enumerate(plan.tiers):
        plan = plan.changed(level, capacity_blocks=int(tier.capacity_blocks * _held_share(tier)))
    return plan.joint_capacity_blocks


def capacity_for_reach(plan: Plan, level: int, reach: int) -> int:
    tier = plan.tiers[level]
    if tier.placement is Placement.EXCLUSIVE:
        reach -= reach_blocks(down_to(plan, level - 1))
    return max(math.ceil(reach / _held_share(tier)), 1)


def _held_share(tier: TierSpec) -> float:
    return LMCACHE_HELD_SHARE if tier.policy.info.name.startswith("lmcache") else 1.0
