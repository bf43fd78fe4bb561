"""The base of policies that evict only from the ends of branches, and so never make a hole."""

import numpy as np

from kvtune.native.structs import Table, new_array, new_table
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.traces.tree import NO_RUN, Int32s, Tree


def leaf_parts(setup: Setup) -> tuple[Extents, Tree, Table, Int32s]:
    """The fields of a `LeafPolicy`."""
    extents, tree = Extents.of(setup), setup.trace.tree
    marks = new_table(len(extents.rows), is_idle=np.bool_, is_leaf=np.bool_)
    return extents, tree, marks, new_array(len(tree.parent), np.int32)


class LeafPolicy(RunPolicy):
    """A subclass orders the leaves: idle extents with no idle block right below them.

    Leaves are defined by blocks, so they don't show where runs end.
    """

    tree: Tree
    marks: Table  # by extent
    idle_children: Int32s  # by run: its children whose first block is idle

    def on_leaf(self, extent: int) -> None:
        raise NotImplementedError

    def on_leaf_gone(self, extent: int) -> None:
        raise NotImplementedError

    def on_idle(self, extent: int, now: Moment) -> None:
        self.set_idle(extent, True)

    def on_withdraw(self, extent: int) -> None:
        self.set_idle(extent, False)

    def on_cut(self, extent: int, rest: int) -> None:
        self.set_idle(rest, True)

    def set_idle(self, extent: int, is_idle: bool) -> None:
        row = self.extents.rows[extent]
        self.marks[extent].is_idle = is_idle
        above, parent = int(row.shallower), self.tree.parent[row.run]
        if parent != NO_RUN and row.lo == self.tree.first_block[row.run]:
            self.idle_children[parent] += 1 if is_idle else -1
            above = int(self.extents.shallowest[parent])
            while above != NONE and self.extents.rows[above].deeper != NONE:
                above = int(self.extents.rows[above].deeper)
        self.update_leaf_mark(extent)
        if above != NONE:
            self.update_leaf_mark(above)

    def update_leaf_mark(self, extent: int) -> None:
        mark, is_leaf = self.marks[extent], self.ends_a_branch(extent)
        if is_leaf and not mark.is_leaf:
            self.on_leaf(extent)
        elif mark.is_leaf and not is_leaf:
            self.on_leaf_gone(extent)
        mark.is_leaf = is_leaf

    def ends_a_branch(self, extent: int) -> bool:
        if not self.marks[extent].is_idle:
            return False
        row = self.extents.rows[extent]
        if row.hi == self.tree.first_block[row.run + 1]:
            return not self.idle_children[row.run]
        touches = row.deeper != NONE and self.extents.rows[row.deeper].lo == row.hi
        return not (touches and self.marks[row.deeper].is_idle)
