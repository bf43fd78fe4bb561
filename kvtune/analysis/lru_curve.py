"""What an LRU cache hits at any capacity."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable

import numpy as np

from kvtune.analysis.accounting import Accounting
from kvtune.native.structs import Table
from kvtune.records.common import CacheResult
from kvtune.traces.tree import Int64s


class Curve(ABC):
    """It counts the hits of the requests from `first_request` on."""

    accounting: Accounting
    first_request: int
    saturation_blocks: int  # hits all that can be hit
    unlimited_blocks: int  # never evicts
    block_weight = 1.0  # the capacity that a distinct block takes, with its share of resume points

    @abstractmethod
    def hit_blocks(self, capacity_blocks: int) -> float: ...

    @abstractmethod
    def saved_cost(self, capacity_blocks: int) -> float: ...

    def at(self, capacity_blocks: int) -> CacheResult:
        hits, saved = self.hit_blocks(capacity_blocks), self.saved_cost(capacity_blocks)
        return self.accounting.cache_result(capacity_blocks, hits, saved, self.first_request)

    def at_each(self, capacities_blocks: Iterable[int]) -> list[CacheResult]:
        return [self.at(blocks) for blocks in capacities_blocks]

    def look_near(self, capacity_blocks: int) -> None:  # noqa: B027
        """Prepare for questions about this size and those next to it."""

    def capacity_for(self, measure: Callable[[int], float], target: float) -> int | None:
        """Return the fewest blocks at which `hit_blocks` or `saved_cost` reaches `target`."""
        capacity = bisect_left(range(self.saturation_blocks + 1), target, key=measure)
        return capacity if capacity <= self.saturation_blocks else None


class LruCurve(Curve):
    """Exact, from reuse distances, where a prompt can resume after any block."""

    def __init__(self, accounting: Accounting, reuses: Table, first_request: int = 0) -> None:
        counted = reuses[np.searchsorted(reuses.request, first_request) :]
        self.accounting, self.first_request = accounting, first_request
        self._distance: Int64s = counted.distance.astype(np.int64)
        self._blocks: Int64s = counted.blocks.astype(np.int64)
        self._depth: Int64s = counted.depth.astype(np.int64)
        self._cost_above = accounting.prefix_cost[self._depth]
        self.saturation_blocks = int((self._distance + self._blocks).max(initial=0))
        self.unlimited_blocks = accounting.trace.unique_blocks

    def hit_blocks(self, capacity_blocks: int) -> int:
        return int(self._hits(capacity_blocks).sum())

    def saved_cost(self, capacity_blocks: int) -> float:
        hit_end = self._depth + self._hits(capacity_blocks)
        return float((self.accounting.prefix_cost[hit_end] - self._cost_above).sum())

    def _hits(self, capacity_blocks: int) -> Int64s:
        return np.clip(capacity_blocks - self._distance, 0, self._blocks)
