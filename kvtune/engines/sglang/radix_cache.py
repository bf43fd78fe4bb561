"""What SGLang does to the nodes of one tier: match, insert, and evict whole leaves."""

from typing import Any, Self

from kvtune.engines.sglang.nodes import NodeTree, node_parts
from kvtune.engines.sglang.order import Ranking
from kvtune.native.jit import helper
from kvtune.native.structs import Row
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import NONE, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans

_trim = helper(RunPolicy.trim)  # kernels have no super()


class RadixCache(NodeTree):
    clock: Row  # shared by the GPU and the host

    @classmethod
    def of(cls, setup: Setup, ranking: Ranking, clock: Row) -> Self:
        parts: tuple[Any, ...] = (*node_parts(setup, ranking), clock)
        return cls(*parts)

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

    def want_at_most(self, blocks: int) -> int:
        """Shorten the wanted extents to their first `blocks`, and return how many are left."""
        kept = kept_blocks = 0
        for extent in self.extents.wanted[: self.extents.totals.wanted]:
            row, room = self.extents.rows[extent], blocks - kept_blocks
            if room <= 0:
                break
            if row.hi - row.lo > room:
                self.divide(extent, int(row.lo + room))
            kept, kept_blocks = kept + 1, kept_blocks + row.hi - row.lo
        self.extents.totals.wanted = kept
        return kept_blocks

    def lowest_leaf(self) -> int:
        extent = self.order.take_changed()
        while extent != NONE:
            if self.marks[extent].is_leaf:
                node = self.nodes[self.node_of[extent]]
                self.order.enter(extent, node, int(self.extents.rows[extent].hi))
            extent = self.order.take_changed()
        return self.order.heap.lowest()

    def drop_node(self, leaf: int, kept: Extents, keeps: bool, evicted: Spans) -> int:
        """Evict a node from its deep end, short of `kept` if it `keeps`; count the blocks."""
        node, extent, freed = int(self.node_of[leaf]), leaf, 0
        while self.is_in(extent, node) and self.marks[extent].is_leaf:
            row, above = self.extents.rows[extent], self.extent_above(extent)
            blocks = row.hi - row.lo
            evictable = _blocks_beyond(kept, row) if keeps else blocks
            if evictable:
                freed += self.trim(extent, evictable, evicted)
            if evictable < blocks:
                break
            extent = above
        rest = self.nodes[node]
        if rest.blocks and freed:
            rest.end, rest.tip_run = rest.end - freed, self.extents.rows[extent].run
            self.order.note_change(extent)
        return freed

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        node = int(self.node_of[extent])
        freed = _trim(self, extent, blocks, dropped)
        self.totals.held_blocks -= freed
        self.nodes[node].blocks -= freed
        if not self.nodes[node].blocks:
            self.node_pool.give_back(node)
        return freed


@helper
def _blocks_beyond(kept: Extents, row: Row) -> int:
    """Count the blocks of an extent that lie deeper than any in `kept`."""
    kept_end = int(row.lo)
    _, twin = kept.seek(row)
    while kept.starts_before(twin, row.hi):
        kept_end, twin = int(kept.rows[twin].hi), int(kept.rows[twin].deeper)
    return max(int(row.hi) - kept_end, 0)
