"""The order in which SGLang evicts leaves."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, Table, new_array, new_row, new_table
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE
from kvtune.traces.tree import Int32s

LRU, LFU, SLRU, TLRU = range(4)

_MOST_BLOCKS = 2**31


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


class LeafOrder(Struct):
    """Changes are only noted until a victim is needed, which keeps the compiled code small."""

    ranking: Ranking
    heap: Heap
    flags: Table  # by extent
    changed: Int32s
    totals: Row

    @classmethod
    def of(cls, ranking: Ranking, extents: int) -> Self:
        flags = new_table(extents, is_changed=np.bool_, is_listed=np.bool_)
        changed = new_array(extents, np.int32)
        return cls(ranking, Heap.of(extents), flags, changed, new_row(changed=np.int64))

    def note_change(self, extent: int) -> None:
        if not self.flags[extent].is_changed:
            self.flags[extent].is_changed = True
            self.changed[self.totals.changed] = extent
            self.totals.changed += 1

    def take_changed(self) -> int:
        """Unlist and return an extent whose rank is out of date, or return NONE."""
        if not self.totals.changed:
            return NONE
        self.totals.changed -= 1
        extent = int(self.changed[self.totals.changed])
        self.flags[extent].is_changed = False
        self.unlist(extent)
        return extent

    def enter(self, leaf: int, node: Row, end_block: int) -> None:
        self.heap.insert(leaf, self.ranking.class_of(node), node.used * _MOST_BLOCKS - end_block)
        self.flags[leaf].is_listed = True

    def unlist(self, extent: int) -> None:
        if self.flags[extent].is_listed:
            self.flags[extent].is_listed = False
            self.heap.withdraw(extent)
