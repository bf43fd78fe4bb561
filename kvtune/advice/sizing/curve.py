"""A replica's prefill time at any tier sizes, estimated from the exact LRU curve."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np

from kvtune.advice.trials import Trials
from kvtune.analysis.accounting import Accounting
from kvtune.analysis.lru_curve import Curve, LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.cache.plan import Plan
from kvtune.native.structs import Table
from kvtune.records.choices import Placement
from kvtune.records.common import CacheResult
from kvtune.records.recommendation import PlanResult
from kvtune.records.sizing import ReplayedSize
from kvtune.sim.lru_equivalent import lru_blocks_for
from kvtune.sim.replayed_curve import lru_curve

WARM_UP_SHARE = 0.25  # of the requests; a cache that fills later has been seen too briefly
_GRID_POINTS = 96
_REPLAYED_POINTS, _REPLAYED_SPAN = 16, 2000  # of a hybrid model's curve
_SPAN_BELOW = 8  # a factor

BySize = Callable[[int], float]


class SizeCurve:
    """Under LRU, a tier serves the reuses between the reach of the tiers above and its own.

    A tier's *reach* is the number of distinct blocks that it and those above hold together on one
    replica. The curve only picks sizes: `trials` then says what each gives.
    """

    def __init__(self, accounting: Accounting, trials: Trials, least_pool_blocks: int = 1) -> None:
        self.accounting, self.trials, self.least_pool_blocks = accounting, trials, least_pool_blocks
        trace, self.cost, count = accounting.trace, trials.base.cost, trials.base.replicas
        self._page_weight = hybrid.page_weight if (hybrid := trials.base.hybrid) else 1.0
        self.replicas, reuses = count, find_reuses(trace)
        self._lru = lru = self._curve(reuses)
        self.saturation_blocks = max(math.ceil(lru.saturation_blocks / count), 1)
        self._hit_blocks = cache(lambda n: lru.hit_blocks(min(n * count, lru.saturation_blocks)))
        self._saved_flops = cache(lambda n: lru.saved_cost(min(n * count, lru.saturation_blocks)))
        uncached_s = self.cost.compute_time_s(trace.input_tokens, accounting.prompt_cost)
        self.uncached_s = float(uncached_s.sum()) / count
        early_requests = math.ceil(WARM_UP_SHARE * len(trace))
        reused_early = reuses.blocks[reuses.request < early_requests].sum(dtype=np.int64)
        self._early_blocks = int(trace.blocks[:early_requests].sum() - reused_early) / count
        grid = np.geomspace(1, self.saturation_blocks, _GRID_POINTS)
        self._grid_blocks: list[int] = np.unique(np.rint(grid).astype(np.int64)).tolist()

    def _curve(self, reuses: Table) -> Curve:
        base = self.trials.base
        if not base.hybrid:
            return LruCurve(self.accounting, reuses)
        curve = lru_curve(
            self.accounting, base.serving, self.trials.sweeper, policy=base.plan.tiers[0].policy
        )
        least_blocks = min(self.least_pool_blocks * base.replicas, curve.saturation_blocks)
        least_blocks = max(least_blocks, curve.saturation_blocks // _REPLAYED_SPAN)
        sizes = np.geomspace(least_blocks, curve.saturation_blocks, _REPLAYED_POINTS)
        curve.at_each(np.ceil(sizes).astype(np.int64).tolist())
        return curve

    def reach_blocks(self, plan: Plan) -> int:
        for level, tier in enumerate(plan.tiers):
            held_blocks = int(tier.capacity_blocks * tier.policy.info.held_share)
            plan = plan.changed(level, capacity_blocks=held_blocks)
        return plan.per_replica(self.replicas).joint_capacity_blocks

    def hit_ratio(self, reach: int) -> float:
        return self._point(reach).token_hit_ratio

    def time_s(self, plan: Plan, counts_loads: bool = True) -> float:
        cost, block_tokens = self.cost, self.accounting.trace.block_tokens
        load_s, hit_tokens, reach = 0.0, 0, 0
        for level, name in enumerate(plan.names):
            reach = self.reach_blocks(plan.down_to(level))
            tokens_above, hit_tokens = hit_tokens, round(self._hit_blocks(reach) * block_tokens)
            load_s += counts_loads * cost.load_time_s(
                name, round((hit_tokens - tokens_above) * self._page_weight)
            )
        saved_s = cost.compute_time_s(hit_tokens, self._saved_flops(reach))
        # A hit doesn't spare a request its overhead.
        saved_s -= cost.request_overhead_s if hit_tokens else 0
        return float(self.uncached_s + (load_s - saved_s) / self.replicas)

    def is_slow(self, plan: Plan, level: int) -> bool:
        """Whether a tier's loads take longer than the computing that they save."""
        return self._saving_s(plan, level, True)(self.sizes_blocks(plan, level)[-1]) < 0

    def saving_s(self, plan: Plan, level: int) -> BySize:
        """What a tier saves against going without it, by its capacity.

        A fleet computes while it loads, so there a slow tier is sized by the GPU time saved.
        """
        has_queues = self.trials[self.trials.base.plan].load
        return self._saving_s(plan, level, not (has_queues and self.is_slow(plan, level)))

    def _saving_s(self, plan: Plan, level: int, counts_loads: bool) -> BySize:
        without_s = self.time_s(plan.without(level), counts_loads)
        return lambda n: (
            without_s - self.time_s(plan.changed(level, capacity_blocks=n), counts_loads)
        )

    def sizes_blocks(self, plan: Plan, level: int) -> list[int]:
        """Rising capacities for a tier, from one that adds something to one that hits all."""
        above = self.reach_blocks(plan.down_to(level - 1))
        reaches = [*(reach for reach in self._grid_blocks if reach > above), above + 1]
        return sorted({self.capacity_for_reach(plan, level, reach) for reach in reaches})

    def capacity_for_reach(self, plan: Plan, level: int, reach: int) -> int:
        tier = plan.tiers[level]
        if tier.placement is Placement.EXCLUSIVE:
            reach -= self.reach_blocks(plan.down_to(level - 1))
        page_blocks = self.trials.base.block_tokens // self.accounting.trace.block_tokens
        least = self.least_pool_blocks if level == 0 else min(self.least_pool_blocks, page_blocks)
        reach *= self.replicas if tier.is_shared else 1
        return max(math.ceil(reach / tier.policy.info.held_share), least, 1)

    def points(self, plan: Plan) -> list[CacheResult]:
        """The curve from well below the plan's first tier to the size that hits all."""
        least_blocks = min(plan.tiers[0].capacity_blocks, self._grid_blocks[-1]) / _SPAN_BELOW
        return [self._point(blocks) for blocks in self._grid_blocks if blocks >= least_blocks]

    def lru_equivalent_bytes(self, plan: Plan, replayed: PlanResult) -> int | None:
        """The one LRU cache a replica that would save as much compute as a replay of `plan`."""
        saved_flops = replayed.compute_saved_ratio * self.accounting.prompt_cost.sum()
        pooled_blocks = plan.pooled(self.replicas).joint_capacity_blocks
        blocks = lru_blocks_for(self._lru, self._lru.saved_cost, saved_flops, pooled_blocks)
        return None if blocks is None else self.accounting.bytes_in(blocks / self.replicas)

    def block_bytes(self, tier: str) -> int:
        return self.accounting.trace.block_tokens * self.cost.replica.bytes_per_token_in(tier)

    def tried(self, plan: Plan, level: int) -> ReplayedSize:
        result = self.trials[plan].result
        return ReplayedSize(
            capacity_blocks=result.tiers[level].capacity_blocks,
            capacity_bytes=result.tiers[level].capacity_bytes,
            token_hit_ratio=result.token_hit_ratio,
            prefill_time_s=result.prefill_time_s,
            ttft_p90_s=result.ttft_p90_s,
            trace_limited=self.reach_blocks(plan.down_to(level)) > self._early_blocks,
        )

    def _point(self, reach: int) -> CacheResult:
        hit_blocks = self._hit_blocks(reach)
        point = self.accounting.cache_result(reach, hit_blocks, self._saved_flops(reach))
        point.hit_blocks //= self.replicas
        point.hit_tokens //= self.replicas
        return point


def smallest_with(share: float, saving_s: BySize, sizes_blocks: list[int]) -> int:
    """The least capacity that saves `share` of the most that any of the sizes saves.

    A slow tier can lose on shallow blocks and win on deep ones, so scan before bisecting.
    """
    wanted_s = share * max(map(saving_s, sizes_blocks))
    first = next(i for i, blocks in enumerate(sizes_blocks) if saving_s(blocks) >= wanted_s)
    between = range(sizes_blocks[max(first - 1, 0)], sizes_blocks[first] + 1)
    return between[bisect_left(between, wanted_s, key=saving_s)]
