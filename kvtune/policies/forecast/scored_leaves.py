"""Which leaves `forecast` must score anew, and which has the lowest score."""

import numpy as np

from kvtune.estimator.hazard import WAITING_WORTH
from kvtune.native.structs import Table
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.leaves import LeafPolicy, leaf_parts
from kvtune.policies.forecast.predictor import ReusePredictor
from kvtune.traces.tree import NO_RUN, Int32s, Tree

_MOST_BLOCKS = 2**31


def scored_parts(setup: Setup) -> tuple[Extents, Tree, Table, Int32s, Heap, Heap]:
    """The fields of a `ScoredLeafPolicy`, up to its predictor."""
    parts = leaf_parts(setup)
    return *parts, Heap.of(len(parts[0].rows)), Heap.of(len(parts[0].rows))


class ScoredLeafPolicy(LeafPolicy):
    """A subclass scores a leaf when asked. A score holds until its time is up, or it is expired."""

    by_score: Heap
    by_expiry_s: Heap
    predictor: ReusePredictor

    def score(self, user: int, depth: int) -> tuple[float, float]:
        """Return the worth of a block that the slot `user` used last, and until when that holds."""
        raise NotImplementedError

    def score_answer(self, user: int, depth: int) -> tuple[float, float]:
        """As `score`, for a block beyond the predictor's `stored_blocks`."""
        raise NotImplementedError

    def expire_leaves_of(self, slot: int) -> None:
        arrivals = self.predictor.arrivals
        run = arrivals.last_run[arrivals.seen[slot].request] if slot >= 0 else NO_RUN
        while run != NO_RUN and arrivals.last_user(run) == slot:
            extent = self.extents.shallowest[run]
            while extent != NONE:
                if self.marks[extent].is_leaf:
                    self.by_expiry_s.update(extent, -np.inf, 0)
                extent = self.extents.rows[extent].deeper
            run = self.tree.parent[run]

    def note_start(self, now: Moment) -> None:
        self.expire_leaves_of(self.predictor.arrivals.start(now.request))

    def expire_left_behind(self) -> None:
        """Expire the leaves of the prompts whose ends the latest request has left behind."""
        arrivals = self.predictor.arrivals
        for reuse in arrivals.reuses[: arrivals.count.reuses]:
            if self.predictor.left_at(reuse.previous) == arrivals.latest():
                self.expire_leaves_of(reuse.previous)

    def on_leaf(self, extent: int) -> None:
        self.by_score.insert(extent, np.inf, 0)
        self.by_expiry_s.insert(extent, -np.inf, 0)

    def on_leaf_gone(self, extent: int) -> None:
        self.by_score.withdraw(extent)
        self.by_expiry_s.withdraw(extent)

    def pick_victim(self, now: Moment) -> int:
        timers = self.by_expiry_s
        while timers.lowest() != NONE and timers.key_of(timers.lowest()) < self.predictor.time_s():
            self.rescore(timers.lowest())
        return self.by_score.lowest()

    def rescore(self, leaf: int) -> None:
        """Among equals, the leaf that was used longest ago goes first, and then the deepest."""
        row, arrivals = self.extents.rows[leaf], self.predictor.arrivals
        user, first_useless = arrivals.last_user(row.run), int(row.lo)
        if user != NONE:
            first_useless += self.predictor.stored_blocks[arrivals.seen[user].request] - row.depth
        if row.lo < first_useless < row.hi:
            self.divide(leaf, first_useless)  # the output becomes a leaf of its own
            return
        worth, until_s = -np.inf, np.inf
        if user != NONE and arrivals.seen[user].is_waiting:
            worth = WAITING_WORTH - user
        elif row.lo < first_useless:
            worth, until_s = self.score(user, int(row.depth))
        elif user != NONE:
            worth, until_s = self.score_answer(user, int(row.depth))
        self.by_score.update(leaf, worth, user * _MOST_BLOCKS - row.lo)
        self.by_expiry_s.update(leaf, max(until_s, self.predictor.time_s()), 0)
