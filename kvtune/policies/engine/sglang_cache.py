"""One tier of SGLang's radix cache, which evicts whole leaves in the order of a `Ranking`."""

from typing import Any, Self

import numpy as np

from kvtune.native.jit import helper
from kvtune.native.structs import Row, Struct, Table, new_row
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.policies.engine.sglang_nodes import NodeTree, new_nodes, node_parts

LRU, LFU, SLRU, TLRU = range(4)

_MOST_BLOCKS = 2**31
_remove, _trim = helper(RunPolicy.remove), helper(RunPolicy.trim)  # kernels have no super()


class Ranking(Struct):
    """The four policies are one class, so that they are compiled once."""

    kind: int
    protected_hits: int
    spare_blocks: int

    def class_of(self, node: Row) -> float:
        """The lowest class leaves first, and within it the least recently used."""
        if self.kind == LFU:
            return float(node.hits)
        if self.kind == SLRU:
            return 1.0 if node.hits >= self.protected_hits else 0.0
        if self.kind == TLRU:
            return 1.0 if node.start < node.reach - self.spare_blocks else 0.0
        return 0.0


class RadixCache(NodeTree):
    ranking: Ranking
    leaves: Heap
    departed: Table  # the nodes of the latest eviction, as they were
    state: Row
    clock: Row  # shared with the host tier

    @classmethod
    def of(cls, setup: Setup, ranking: Ranking) -> Self:
        return cls(*cache_parts(setup, ranking, new_row(stamp=np.int64, counts_no_hits=np.bool_)))

    def acquire(self, spans: Spans, now: Moment) -> int:
        return self.lock(spans)

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        self.state.departed = 0
        while blocks > 0 and self.leaves.lowest() != NONE:
            leaf = self.leaves.lowest()
            self.departed[self.state.departed] = self.nodes[self.node_of[leaf]]
            self.state.departed += 1
            blocks -= self.drop_node(leaf, evicted)

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        self.insert(admitted)

    def remove(self, spans: Spans, removed: Spans) -> None:
        self.split_at(spans)
        _remove(self, spans, removed)

    def lock(self, spans: Spans) -> int:
        missing = self.pin(spans)
        self.split_at(spans)
        return missing

    def split_at(self, spans: Spans) -> None:
        self.gather(spans)
        self.clock.stamp += 1
        self.split_along_path(self.clock.stamp)

    def insert(self, admitted: Spans) -> None:
        self.add_wanted(admitted)
        self.clock.stamp += 1
        reach = 0
        for place in range(self.totals.path - 1, -1, -1):
            extent = int(self.path[place])
            if not self.goes_on(place):
                reach = self.end_of(extent)
            if self.is_tip(extent):
                node = self.nodes[self.node_of[extent]]
                node.used, node.reach = self.clock.stamp, max(node.reach, reach)
                node.hits += not self.clock.counts_no_hits

    def drop_node(self, leaf: int, evicted: Spans) -> int:
        """Evict a leaf's node from its deep end, as far as may be, and return the blocks freed."""
        node, extent, freed = int(self.node_of[leaf]), leaf, 0
        while self.is_in(extent, node) and self.marks[extent].is_leaf:
            row, above = self.extents.rows[extent], self.extent_above(extent)
            blocks, evictable = row.hi - row.lo, self.evictable_blocks(extent)
            if evictable:
                freed += self.trim(extent, evictable, evicted)
            if evictable < blocks:
                break
            extent = above
        rest = self.nodes[node]
        if rest.blocks and freed:
            rest.end, rest.tip_run = rest.end - freed, self.extents.rows[extent].run
            self.on_node_change(extent)
        return freed

    def evictable_blocks(self, extent: int) -> int:
        return int(self.extents.rows[extent].hi - self.extents.rows[extent].lo)

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        node = int(self.node_of[extent])
        freed = _trim(self, extent, blocks, dropped)
        self.totals.held_blocks -= freed
        self.nodes[node].blocks -= freed
        if not self.nodes[node].blocks:
            self.node_pool.give_back(node)
        return freed

    def on_leaf(self, extent: int) -> None:
        key, tie = self.rank_of(extent)
        self.leaves.insert(extent, key, tie)

    def on_leaf_gone(self, extent: int) -> None:
        self.leaves.withdraw(extent)

    def on_node_change(self, tip: int) -> None:
        if self.marks[tip].is_leaf:
            key, tie = self.rank_of(tip)
            self.leaves.update(tip, key, tie)

    def rank_of(self, leaf: int) -> tuple[float, int]:
        node = self.nodes[self.node_of[leaf]]
        return self.ranking.class_of(node), node.used * _MOST_BLOCKS - self.extents.rows[leaf].hi

    def peak_metadata_entries(self) -> int:
        return int(self.node_pool.totals.issued)


def cache_parts(setup: Setup, ranking: Ranking, clock: Row) -> tuple[Any, ...]:
    """The fields of a `RadixCache`."""
    extents = setup.most_tracked_blocks() + 1
    state = new_row(departed=np.int64)
    return *node_parts(setup), ranking, Heap.of(extents), new_nodes(extents), state, clock
