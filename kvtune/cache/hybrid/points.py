"""The resume points of one tier, under any policy."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from kvtune.cache.hybrid.horizon import LruHorizon
from kvtune.cache.hybrid.sides import Side
from kvtune.native.pointers import StructList
from kvtune.native.structs import Row, Struct, Table, new_array, new_row, new_table
from kvtune.policies.core.free_list import FreeList
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Tree

NO_POINT = 0


class ResumePoints(Struct):
    """A point follows a page, and holds the state there or the window before it.

    It stays for as long as the policy keeps that page. But a conversation keeps all its pages in
    use, so a point that later requests have passed over leaves when LRU would drop it.
    """

    tree: Tree
    sides: StructList[Side]
    horizon: LruHorizon
    rows: Table
    deepest: Int32s  # by run: its points form a list by depth
    numbers: FreeList
    by_age: Queues
    window: Spans
    totals: Row

    @classmethod
    def of(cls, trace: Trace, sides: Sequence[Side], joint_pages: int) -> Self:
        points = min(sides[0].held.cache.capacity_blocks, trace.unique_blocks) + 1
        fields = ("run", "page", "deeper", "shallower", "used", "queued", "extra_pages", "branches")
        return cls(
            trace.tree,
            StructList.of(sides),
            LruHorizon.of(trace, joint_pages),
            new_table(points, **dict.fromkeys(fields, np.int32)),
            new_array(len(trace.tree.parent), np.int32),
            FreeList.of(points),
            Queues.of(points),
            Spans.with_room(trace.longest_blocks),
            new_row(shared_weight=np.float64, written_weight=np.float64, has_shed=np.bool_),
        )

    def deepest_resume(self, prompt: Spans, depth: int, unit_pages: int) -> int:
        """The deepest that a prompt can resume here, up to `depth`."""
        side, agreeing = 0, 0
        while agreeing < self.sides.length() and depth:
            found = self.sides.at(side).deepest_resume(prompt, depth, unit_pages)
            agreeing = agreeing + 1 if found == depth else 1
            side, depth = (side + 1) % self.sides.length(), found
        return depth

    def deepest_in(self, run: int, end_page: int) -> int:
        """A run's last point before `end_page`."""
        point = int(self.deepest[run])
        while point != NO_POINT and self.rows[point].page >= end_page:
            point = int(self.rows[point].shallower)
        return point

    def keep(self, run: int, page: int, used: int, extra_pages: int) -> int:
        """Add the point after `page`, or refresh it."""
        deeper, point = NO_POINT, int(self.deepest[run])
        while point != NO_POINT and self.rows[point].page > page:
            deeper, point = point, int(self.rows[point].shallower)
        if point != NO_POINT and self.rows[point].page == page:
            self.by_age.unlink(point)
        else:
            shallower, point = point, self.numbers.take() + 1
            row = self.rows[point]
            row.run, row.page, row.extra_pages, row.branches = run, page, extra_pages, 0
            self.join(run, shallower, point)
            self.join(run, point, deeper)
            self.hold_sides(row, True)
        self.rows[point].used = used
        self.enqueue(point)
        return point

    def drop_above(self, point: int, spared: int) -> None:
        """Drop the points on its path at which nothing has forked, but for the `spared` nearest."""
        run, above = int(self.rows[point].run), int(self.rows[point].shallower)
        while run != NO_RUN:
            while above != NO_POINT:
                row = self.rows[above]
                if spared <= 0 and row.branches < 2:
                    self.drop(above)
                above, spared = int(row.shallower), spared - 1
            run = int(self.tree.parent[run])
            above = NO_POINT if run == NO_RUN else int(self.deepest[run])

    def drop(self, point: int) -> None:
        row = self.rows[point]
        self.hold_sides(row, False)
        self.join(row.run, row.shallower, row.deeper)
        self.by_age.unlink(point)
        self.numbers.give_back(point - 1)

    def is_stale(self, run: int, used: int) -> bool:
        horizon = self.horizon
        return bool(used <= horizon.clock.horizon and used < horizon.last_use[run])

    def drop_stale(self) -> None:
        point = self.by_age.oldest(0)
        while point >= 0 and self.rows[point].queued <= self.horizon.clock.horizon:
            if self.is_stale(self.rows[point].run, self.rows[point].used):
                self.drop(point)
            else:
                self.by_age.unlink(point)
                self.enqueue(point)
            point = self.by_age.oldest(0)

    def shed(self, room_weight: float) -> None:
        """Drop the oldest until each side fits its own pool, or the room that they share."""
        while self.by_age.lengths[0] and not self.fits(room_weight):
            self.shed_oldest()

    def shed_oldest(self) -> None:
        self.totals.has_shed = True
        self.drop(self.by_age.oldest(0))

    def fits(self, room_weight: float) -> bool:
        for side in range(self.sides.length()):
            if self.sides.at(side).overflows(0):
                return False
        return bool(self.totals.shared_weight <= room_weight)

    def enqueue(self, point: int) -> None:
        self.rows[point].queued = self.horizon.clock.now
        self.by_age.push(0, point)

    def join(self, run: int, shallower: int, deeper: int) -> None:
        self.rows[shallower].deeper = deeper  # row NO_POINT is a spare
        if deeper == NO_POINT:
            self.deepest[run] = shallower
        else:
            self.rows[deeper].shallower = shallower

    def hold_sides(self, point: Row, is_held: bool) -> None:
        totals = self.totals
        totals.shared_weight = 0.0
        for index in range(self.sides.length()):
            side = self.sides.at(index)
            pages = side.reach_pages + point.extra_pages * (not side.is_state)
            self.set_window(point.run, point.page + 1, pages)
            if is_held:
                totals.written_weight += side.held.add(self.window) * side.weight
            else:
                side.held.take_back(self.window)
            if not side.pool_pages:
                totals.shared_weight += side.held.total() * side.weight

    def set_window(self, run: int, end_page: int, pages: int) -> None:
        tree = self.tree
        self.window.clear()
        while pages and run != NO_RUN:
            first = int(tree.first_block[run])
            start = max(first, end_page - pages)
            self.window.add(run, start, end_page, tree.depth[run] + start - first)
            pages, run = pages - (end_page - start), int(tree.parent[run])
            end_page = int(tree.first_block[run + 1])
