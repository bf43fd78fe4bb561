"""Which idle extents are leaves: those whose last block has no idle child."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.native.structs import Struct, Table, new_array
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import NONE
from kvtune.traces.tree import NO_RUN, Int32s, Tree


class IdleTree(Struct):
    """Leaves are defined by blocks, so they don't show where runs end."""

    tree: Tree
    rows: Table  # of the extents
    shallowest: Int32s
    is_idle: NDArray[np.bool_]  # by extent
    idle_children: Int32s  # by run: those of its last block

    @classmethod
    def of(cls, tree: Tree, extents: Extents) -> Self:
        is_idle = new_array(len(extents.rows), np.bool_)
        idle_children = np.zeros(len(tree.parent), np.int32)
        return cls(tree, extents.rows, extents.shallowest, is_idle, idle_children)

    def has(self, extent: int) -> bool:
        return bool(extent != NONE and self.is_idle[extent])

    def is_leaf(self, extent: int) -> bool:
        row = self.rows[extent]
        if row.hi == self.tree.first_block[row.run + 1]:
            return not self.idle_children[row.run]
        return not (self.has(row.deeper) and self.rows[row.deeper].lo == row.hi)

    def enter(self, extent: int) -> int:
        """Add `extent`, and return the one that thereby stops being a leaf, or NONE."""
        former_leaf = self.leaf_above(extent)
        self.mark(extent, True)
        return former_leaf

    def leave(self, extent: int) -> int:
        """Drop `extent`, and return the one that thereby becomes a leaf, or NONE."""
        self.mark(extent, False)
        return self.leaf_above(extent)

    def note_cut(self, rest: int) -> None:
        self.is_idle[rest] = True

    def mark(self, extent: int, is_idle: bool) -> None:
        self.is_idle[extent] = is_idle
        row = self.rows[extent]
        parent = self.tree.parent[row.run]
        if row.lo == self.tree.first_block[row.run] and parent != NO_RUN:
            self.idle_children[parent] += 1 if is_idle else -1

    def leaf_above(self, extent: int) -> int:
        """Return the leaf that ends just above `extent`, or NONE."""
        row = self.rows[extent]
        above, end = int(row.shallower), int(row.lo)
        parent = self.tree.parent[row.run]
        if row.lo == self.tree.first_block[row.run] and parent != NO_RUN:
            above, end = int(self.shallowest[parent]), int(self.tree.first_block[parent + 1])
            while above != NONE and self.rows[above].hi < end:
                above = int(self.rows[above].deeper)
        is_found = self.has(above) and self.rows[above].hi == end and self.is_leaf(above)
        return above if is_found else NONE
