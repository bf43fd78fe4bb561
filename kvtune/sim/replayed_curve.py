"""The LRU curve of a hybrid model. Its resume points depend on the size, so sizes are replayed."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.lru_curve import Curve, LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.cache.plan import TierSpec
from kvtune.policies.spec import PolicySpec
from kvtune.records.common import CacheResult
from kvtune.sim.replay import Outcome, Replayer
from kvtune.sim.serving import Serving
from kvtune.sim.sweep import Sweeper

_UNLIMITED_BLOCKS = 2**36
_PRECISION = 1.03  # of a size that is searched for
_FIRST_STEP = 8  # a factor


def lru_curve(
    accounting: Accounting,
    serving: Serving | None,
    sweeper: Sweeper,
    *,
    policy: PolicySpec | None = None,
    first_request: int = 0,
) -> Curve:
    """`policy` is an engine's own LRU, whose layout then applies."""
    if serving is None or not serving.replica.model.is_hybrid:
        return LruCurve(accounting, find_reuses(accounting.trace), first_request)
    policy = policy or PolicySpec.parse("lru")
    return ReplayedCurve(accounting, serving, sweeper, policy, first_request)


class ReplayedCurve(Curve):
    """`at_each` and `capacity_for` replay. All else interpolates between what they have found."""

    def __init__(
        self,
        accounting: Accounting,
        serving: Serving,
        sweeper: Sweeper,
        policy: PolicySpec,
        first_request: int,
    ) -> None:
        self.accounting, self.first_request = accounting, first_request
        self._sweeper, self._policy, trace = sweeper, policy, accounting.trace
        by_runs = replace(serving, counts_slots=False)
        self._replayer = Replayer(trace, accounting.prefix_cost, serving=by_runs)
        (unlimited,) = self._outcomes([_UNLIMITED_BLOCKS])
        page_share = unlimited.block_tokens / trace.block_tokens
        stored_blocks = int(unlimited.ledger.written_blocks.sum(dtype=np.int64)) * page_share
        self.block_weight = stored_blocks / max(trace.unique_blocks, 1)
        least_blocks = by_runs.least_blocks(TierSpec(policy, 1), trace, trace.kept_tokens)
        self.unlimited_blocks = math.ceil(stored_blocks) + least_blocks
        self.saturation_blocks = self.unlimited_blocks
        self._known = {0: (0.0, 0.0), self.unlimited_blocks: self._totals(unlimited)}

    def hit_blocks(self, capacity_blocks: int) -> float:
        return self._interpolated(capacity_blocks, 0)

    def saved_cost(self, capacity_blocks: int) -> float:
        return self._interpolated(capacity_blocks, 1)

    def at_each(self, capacities_blocks: Iterable[int]) -> list[CacheResult]:
        wanted = list(capacities_blocks)
        new = sorted(set(wanted) - self._known.keys())
        self._known |= zip(new, map(self._totals, self._outcomes(new)), strict=True)
        return super().at_each(wanted)

    def look_near(self, capacity_blocks: int) -> None:
        smaller, larger = capacity_blocks / _PRECISION, capacity_blocks * _PRECISION
        self.at_each([math.ceil(smaller), capacity_blocks, math.floor(larger)])

    def capacity_for(self, measure: Callable[[int], float], target: float) -> int | None:
        """To within 3%."""
        while True:
            sizes = sorted(self._known)
            index = next((i for i, size in enumerate(sizes) if measure(size) >= target), None)
            if not index:
                return index
            low, high = sizes[index - 1], sizes[index]
            if high <= low * _PRECISION + 1:
                return high
            low = low or max(high // _FIRST_STEP**3, 1) - 1
            self.at_each(np.ceil(np.geomspace(low + 1, high - 1, 4)[1:3]).astype(int).tolist())

    def _outcomes(self, capacities_blocks: list[int]) -> Iterable[Outcome]:
        plans = [[TierSpec(self._policy, blocks)] for blocks in capacities_blocks]
        return self._sweeper.run(self._replayer, plans)

    def _totals(self, outcome: Outcome) -> tuple[float, float]:
        counted, ledger = slice(self.first_request, None), outcome.ledger
        hit_tokens = int(ledger.hit_blocks[0, counted].sum(dtype=np.int64)) * outcome.block_tokens
        hit_blocks = hit_tokens / self.accounting.trace.block_tokens
        return hit_blocks, float(ledger.saved_cost[counted].sum())

    def _interpolated(self, capacity_blocks: int, column: int) -> float:
        sizes = sorted(self._known)
        return float(np.interp(capacity_blocks, sizes, [self._known[n][column] for n in sizes]))
