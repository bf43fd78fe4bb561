"""SGLang's radix nodes, made as requests arrive: an insert adds one, a partial match splits one."""

from typing import Any

import numpy as np

from kvtune.engines.sglang.order import LeafOrder, Ranking
from kvtune.native.structs import Row, Table, new_array, new_row, new_table
from kvtune.policies.core.free_list import FreeList
from kvtune.policies.core.interface import NONE, Setup
from kvtune.policies.core.leaves import LeafPolicy, leaf_parts
from kvtune.policies.core.spans import Spans
from kvtune.traces.tree import NO_RUN, Int32s


def new_nodes(count: int) -> Table:
    """A node holds the depths [start, end). `reach` is the greatest depth inserted through it."""
    depths = dict.fromkeys(("start", "end", "reach", "blocks", "tip_run"), np.int32)
    return new_table(count, **depths, hits=np.int64, used=np.int64)


def node_parts(setup: Setup, ranking: Ranking) -> tuple[Any, ...]:
    """The fields of a `NodeTree`."""
    parts = leaf_parts(setup)
    extents = len(parts[0].rows)
    node_of, path = new_array(extents, np.int32), new_array(extents, np.int32)
    order, totals = LeafOrder.of(ranking, extents), new_row(path=np.int64, held_blocks=np.int64)
    return *parts, new_nodes(extents), FreeList.of(extents), node_of, path, order, totals


class NodeTree(LeafPolicy):
    """Groups cached extents into nodes: unbroken chains, which may cross the ends of runs."""

    nodes: Table
    node_pool: FreeList
    node_of: Int32s  # by extent
    path: Int32s  # the extents of the latest `gather`
    order: LeafOrder
    totals: Row

    def on_leaf(self, extent: int) -> None:
        self.order.note_change(extent)

    def on_leaf_gone(self, extent: int) -> None:
        self.order.note_change(extent)

    def divide(self, extent: int, block: int) -> int:
        rest = self.extents.cut(extent, block)
        self.node_of[rest] = self.node_of[extent]
        if not self.extents.rows[rest].pins:
            self.on_cut(extent, rest)
        return rest

    def end_of(self, extent: int) -> int:
        row = self.extents.rows[extent]
        return int(row.depth + row.hi - row.lo)

    def is_in(self, extent: int, node: int) -> bool:
        if extent == NONE:
            return False
        return bool(self.extents.rows[extent].cached and self.node_of[extent] == node)

    def is_tip(self, extent: int) -> bool:
        """Whether `extent` is cached and the last of its node."""
        if not self.extents.rows[extent].cached:
            return False
        return bool(self.end_of(extent) == self.nodes[self.node_of[extent]].end)

    def holder_of(self, run: int, end: int) -> int:
        """Return the extent of `run` with the last block above the depth `end`, or NONE."""
        extent = int(self.extents.shallowest[run])
        while extent != NONE and self.end_of(extent) < end:
            extent = int(self.extents.rows[extent].deeper)
        return extent if extent != NONE and self.extents.rows[extent].depth < end else NONE

    def extent_above(self, extent: int) -> int:
        row = self.extents.rows[extent]
        run = self.tree.parent[row.run] if row.depth == self.tree.depth[row.run] else row.run
        return NONE if run == NO_RUN else self.holder_of(int(run), int(row.depth))

    def gather(self, spans: Spans) -> None:
        """Set `path` to the extents within `spans`."""
        count = 0
        for span in spans.rows[: spans.size.spans]:
            _, extent = self.extents.seek(span)
            while self.extents.starts_before(extent, span.hi):
                self.path[count] = extent = self.clip(extent, span)
                count, extent = count + 1, int(self.extents.rows[extent].deeper)
        self.totals.path = count

    def goes_on(self, place: int) -> bool:
        """Whether the path has an extent at `place` and another right below it."""
        if not 0 <= place < self.totals.path - 1:
            return False
        upper, lower = self.extents.rows[self.path[place]], self.extents.rows[self.path[place + 1]]
        if upper.depth + upper.hi - upper.lo != lower.depth:
            return False
        return bool(upper.run == lower.run or upper.run == self.tree.parent[lower.run])

    def split_along_path(self, stamp: int) -> None:
        """Split the nodes that the path holds in part. What it leaves below is used at `stamp`."""
        for place in range(self.totals.path):
            extent = int(self.path[place])
            row, node = self.extents.rows[extent], int(self.node_of[extent])
            if not row.cached:
                continue
            if self.nodes[node].start < row.depth and not self.goes_on(place - 1):
                self.split_after(self.extent_above(extent))
            if not self.is_tip(extent) and not (
                self.goes_on(place) and self.is_in(int(self.path[place + 1]), node)
            ):
                self.split_after(extent)
                self.nodes[node].used = stamp

    def split_after(self, tip: int) -> None:
        """Make a new node of the blocks down to the end of `tip`. Both halves keep the counts."""
        node, upper_node = int(self.node_of[tip]), self.node_pool.take()
        self.nodes[upper_node] = self.nodes[node]
        upper, lower = self.nodes[upper_node], self.nodes[node]
        upper.end = lower.start = self.end_of(tip)
        upper.tip_run, upper.blocks = self.extents.rows[tip].run, upper.end - upper.start
        lower.blocks -= upper.blocks
        extent = tip
        while self.is_in(extent, node):
            self.node_of[extent] = upper_node
            extent = self.extent_above(extent)
        self.order.note_change(tip)
        self.order.note_change(self.holder_of(int(lower.tip_run), int(lower.end)))

    def add_wanted(self, admitted: Spans) -> None:
        """Cache the wanted extents, each unbroken stretch as one node."""
        node = previous = NONE
        for extent in self.extents.wanted[: self.extents.totals.wanted]:
            row = self.extents.rows[extent]
            if previous == NONE or self.extent_above(extent) != previous:
                node = self.node_pool.take()
                new = self.nodes[node]
                new.start, new.reach, new.hits = row.depth, 0, 0
            grown = self.nodes[node]
            grown.end, grown.tip_run = self.end_of(extent), row.run
            grown.blocks = grown.end - grown.start
            row.cached, self.node_of[extent], previous = True, node, extent
            self.totals.held_blocks += row.hi - row.lo
            admitted.add_part(row, row.lo, row.hi)

    def adopt(self, twin: Row) -> int:
        """End a node where `twin`, of another tier, ends, and raise its counts to those of `twin`.

        Return that node, or NONE if the block isn't cached here.
        """
        tip = self.holder_of(int(twin.tip_run), int(twin.end))
        if tip == NONE or not self.extents.rows[tip].cached:
            return NONE
        row = self.extents.rows[tip]
        if self.end_of(tip) > twin.end:
            self.divide(tip, int(row.lo + twin.end - row.depth))
        if not self.is_tip(tip):
            self.split_after(tip)
        node = self.nodes[self.node_of[tip]]
        node.hits, node.reach = max(node.hits, twin.hits), max(node.reach, twin.reach)
        self.order.note_change(tip)
        return int(self.node_of[tip])
