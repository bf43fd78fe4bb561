"""Marconi's eviction (Pan et al., MLSys 2025, arXiv 2411.19379): recency plus compute per byte.

Among the leaves of the cached tree, the lowest `recency + compute_weight x FLOPs saved per byte`
goes, with both terms scaled to run from 0 to 1 over those leaves.

The paper is about hybrid models and also decides which recurrent states to keep; this is its
eviction score alone, on KV blocks. A leaf is valued by its last block and loses only as many as
are needed, the weight is fixed where the paper tunes it by replay, and with many leaves the scales
are refitted only now and then. Without a model all blocks cost the same, which leaves LRU.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.structs import Row, Table, new_row
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.leaves import LeafPolicy, leaf_parts
from kvtune.policies.core.spans import Spans
from kvtune.policies.prefix.stamped import StampedPolicy, stamped_parts
from kvtune.traces.tree import Floats

_RESCORED_PER_EVICTION = 16  # leaves, on average; up to this many, the scales are always current
_ROUNDING = 1e-9  # costs that differ by less than this share are equal


class Marconi(LeafPolicy):
    stamps: Table  # these two as in StampedPolicy, since a Struct has one base
    releases: Row
    leaves: Heap
    block_cost: Floats  # by depth
    compute_weight: float
    scales: Row

    release = StampedPolicy.release

    @classmethod
    def build(
        cls, setup: Setup, compute_weight: Annotated[float, Meta(ge=0, le=1000)] = 1.0
    ) -> Self:
        parts = leaf_parts(setup)
        stamps, releases = stamped_parts(parts[0])
        leaves = Heap.of(len(stamps))
        # If cost never falls with depth, a leaf stays the lowest while it is trimmed.
        block_cost = np.maximum.accumulate(np.diff(setup.prefix_cost))
        scales = new_row(per_second=np.float64, per_cost=np.float64, evictions_since=np.int64)
        return cls(*parts, stamps, releases, leaves, block_cost, compute_weight, scales)

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        self.scales.evictions_since += 1
        if 0 < self.leaves.size.entries <= self.scales.evictions_since * _RESCORED_PER_EVICTION:
            self.refit_scales()
            self.rescore_leaves()
        while blocks > 0 and self.leaves.size.entries:
            victim = self.leaves.lowest()
            blocks -= self.trim(victim, blocks, evicted)
            if self.marks[victim].is_leaf:
                self.leaves.withdraw(victim)
                self.on_leaf(victim)

    def on_idle(self, extent: int, now: Moment) -> None:
        self.stamps[extent].time_s, self.stamps[extent].serial = now.time_s, self.releases.made
        self.set_idle(extent, True)

    def on_cut(self, extent: int, rest: int) -> None:
        self.stamps[rest] = self.stamps[extent]
        self.set_idle(rest, True)

    def on_leaf_gone(self, extent: int) -> None:
        self.leaves.withdraw(extent)

    def on_leaf(self, extent: int) -> None:
        """Scores leave out the lower ends of the scales, which would shift them all alike."""
        stamp, scales = self.stamps[extent], self.scales
        score = stamp.time_s * scales.per_second + self.cost_of(extent) * scales.per_cost
        older_then_deeper = (stamp.serial << 31) - self.extents.rows[extent].hi
        self.leaves.insert(extent, score, older_then_deeper)

    def cost_of(self, extent: int) -> float:
        row = self.extents.rows[extent]
        return float(self.block_cost[row.depth + row.hi - row.lo - 1])

    def refit_scales(self) -> None:
        oldest_s, newest_s, cheapest, dearest = np.inf, -np.inf, np.inf, -np.inf
        for entry in self.leaves.entries[: self.leaves.size.entries]:
            time_s, cost = self.stamps[entry.number].time_s, self.cost_of(entry.number)
            oldest_s, newest_s = min(oldest_s, time_s), max(newest_s, time_s)
            cheapest, dearest = min(cheapest, cost), max(dearest, cost)
        scales, costs_differ = self.scales, dearest - cheapest > _ROUNDING * dearest
        scales.per_second = 1 / (newest_s - oldest_s) if newest_s > oldest_s else 0.0
        scales.per_cost = self.compute_weight / (dearest - cheapest) if costs_differ else 0.0
        scales.evictions_since = 0

    def rescore_leaves(self) -> None:
        """Refill the heap in place: an insertion never writes past the entry just read."""
        entries = self.leaves.entries[: self.leaves.size.entries]
        self.leaves.size.entries = 0
        for entry in entries:
            self.on_leaf(int(entry.number))
