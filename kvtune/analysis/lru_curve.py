"""What an LRU cache hits, exactly, at any capacity."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from kvtune.analysis.accounting import Accounting
from kvtune.native.structs import Table
from kvtune.records.common import CacheResult
from kvtune.traces.tree import Int64s


class LruCurve:
    def __init__(self, accounting: Accounting, reuses: Table, first_request: int = 0) -> None:
        """Count the hits of the requests from `first_request` on."""
        counted = reuses[np.searchsorted(reuses.request, first_request) :]
        self._accounting = accounting
        self._first_request = first_request
        self._distance: Int64s = counted.distance.astype(np.int64)
        self._blocks: Int64s = counted.blocks.astype(np.int64)
        self._depth: Int64s = counted.depth.astype(np.int64)
        self._cost_above = accounting.prefix_cost[self._depth]
        self.saturation_blocks = int((self._distance + self._blocks).max(initial=0))

    def hit_blocks(self, capacity_blocks: int) -> int:
        return int(self._hits(capacity_blocks).sum())

    def saved_cost(self, capacity_blocks: int) -> float:
        hit_end = self._depth + self._hits(capacity_blocks)
        return float((self._accounting.prefix_cost[hit_end] - self._cost_above).sum())

    def at(self, capacity_blocks: int) -> CacheResult:
        hits, saved = self.hit_blocks(capacity_blocks), self.saved_cost(capacity_blocks)
        return self._accounting.cache_result(capacity_blocks, hits, saved, self._first_request)

    def capacity_for(self, measure: Callable[[int], float], target: float) -> int | None:
        """Return the fewest blocks at which `hit_blocks` or `saved_cost` reaches `target`."""
        capacity = bisect_left(range(self.saturation_blocks + 1), target, key=measure)
        return capacity if capacity <= self.saturation_blocks else None

    def _hits(self, capacity_blocks: int) -> Int64s:
        return np.clip(capacity_blocks - self._distance, 0, self._blocks)
