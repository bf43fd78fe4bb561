"""The base of policies that evict the leaf with the lowest score, where scores run out."""

import numpy as np

from kvtune.native.structs import Row, Table, new_array, new_row
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.forecast.leaves import LeafPolicy, leaf_parts
from kvtune.traces.tree import NO_RUN, Int32s, Tree

_MOST_BLOCKS = 2**31


def scored_parts(
    setup: Setup,
) -> tuple[Extents, Tree, Table, Int32s, Int32s, Int32s, Heap, Heap, Row]:
    """The fields of a `ScoredLeafPolicy`."""
    trace, parts = setup.trace, leaf_parts(setup)
    extents, last_user = len(parts[0].rows), new_array(len(trace.tree.parent), np.int32)
    heaps = Heap.of(extents), Heap.of(extents)
    return *parts, trace.last_run, last_user, *heaps, new_row(now=np.int64)


class ScoredLeafPolicy(LeafPolicy):
    """A subclass scores a leaf when asked, and calls `note_arrival` for every request."""

    last_run: Int32s
    last_user: Int32s  # by run
    by_score: Heap
    by_due_request: Heap  # when a leaf's score changes next
    state: Row

    def score(self, leaf: int) -> None:
        """Call `set_score`."""
        raise NotImplementedError

    def set_score(self, leaf: int, worth: float, due_request: int) -> None:
        """Among equals, the leaf that was used longest ago goes first, and then the deepest."""
        row = self.extents.rows[leaf]
        self.by_score.update(leaf, worth, int(self.last_user[row.run]) * _MOST_BLOCKS - row.lo)
        self.by_due_request.update(leaf, float(due_request), 0)

    def note_arrival(self, now: Moment) -> None:
        self.state.now = max(self.state.now, now.request)
        run, timers = self.last_run[now.request], self.by_due_request
        while run != NO_RUN:
            self.last_user[run] = now.request
            extent = self.extents.shallowest[run]
            while extent != NONE:
                if self.marks[extent].is_leaf:
                    timers.update(extent, 0.0, 0)
                extent = self.extents.rows[extent].deeper
            run = self.tree.parent[run]

    def on_leaf(self, extent: int) -> None:
        self.by_score.insert(extent, np.inf, 0)
        self.by_due_request.insert(extent, 0.0, 0)

    def on_leaf_gone(self, extent: int) -> None:
        self.by_score.withdraw(extent)
        self.by_due_request.withdraw(extent)

    def pick_victim(self, now: Moment) -> int:
        timers = self.by_due_request
        while timers.lowest() != NONE and timers.key_of(timers.lowest()) <= self.state.now:
            self.score(timers.lowest())
        return self.by_score.lowest()
