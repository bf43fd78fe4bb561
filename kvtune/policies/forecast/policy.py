"""`forecast`: evict the leaf that is expected to save least per block and second held.

It is kvtune's own. The score is a Gittins index, as LHD (Beckmann et al., NSDI 2018) approximates
one, but from a model of each branch where LHD has a histogram for each class.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta

from kvtune.native.jit import helper
from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.policies.forecast.hazard import AGE_WIDTHS_S, AGES, Reals, best_yield
from kvtune.policies.forecast.history import branch_of
from kvtune.policies.forecast.leaves import LeafPolicy, leaf_parts
from kvtune.policies.forecast.outlook import Outlook
from kvtune.traces.tree import NO_RUN, Floats, Int32s

_MOST_BLOCKS = 2**31
_admit, _trim = helper(RunPolicy.admit), helper(RunPolicy.trim)  # kernels have no super()


class Forecast(LeafPolicy):
    outlook: Outlook
    prefix_cost: Floats
    last_run: Int32s
    last_user: Int32s  # by run
    by_score: Heap
    by_due_request: Heap  # when a leaf's score changes next
    rates: Reals
    state: Row
    least_chance: float
    resting_blocks: int

    @classmethod
    def build(
        cls,
        setup: Setup,
        objective: Literal["compute", "hits"] = "compute",
        min_return: Annotated[float, Meta(ge=0, le=1)] = 0.0,
        headroom: Annotated[float, Meta(ge=0, lt=1)] = 0.0,
        seed: Annotated[int, Meta(ge=0)] = 0,
    ) -> Self:
        trace, parts = setup.trace, leaf_parts(setup)
        extents = len(parts[0].rows)
        by_blocks = np.arange(len(setup.prefix_cost), dtype=np.float64)
        return cls(
            *parts,
            outlook=Outlook.of(trace, seed),
            prefix_cost=setup.prefix_cost if objective == "compute" else by_blocks,
            last_run=trace.last_run,
            last_user=new_array(len(trace.tree.parent), np.int32),
            by_score=Heap.of(extents),
            by_due_request=Heap.of(extents),
            rates=np.zeros(AGES, np.float32),
            state=new_row(now=np.int64, held_blocks=np.int64),
            least_chance=min_return,
            resting_blocks=setup.capacity_blocks - int(headroom * setup.capacity_blocks),
        )

    def advance(self, now: Moment, evicted: Spans) -> None:
        # Early demotion needs a pause between requests, and comes before this one is known.
        if now.time_s > self.outlook.arrival_s[self.state.now]:
            self.evict(self.state.held_blocks - self.resting_blocks, now, evicted)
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

    def acquire(self, spans: Spans, now: Moment) -> int:
        missing = self.pin(spans)
        return self.refuse_unlikely() if self.least_chance else missing

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        before = admitted.size.blocks
        _admit(self, spans, now, admitted)
        self.state.held_blocks += admitted.size.blocks - before

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        freed = _trim(self, extent, blocks, dropped)
        self.state.held_blocks -= freed
        return freed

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

    def score(self, leaf: int) -> None:
        row, outlook, now = self.extents.rows[leaf], self.outlook, int(self.state.now)
        user = int(self.last_user[row.run])
        kind, age = outlook.predict(user, int(row.depth), now, self.rates)
        start, end = branch_of(outlook.history, user, kind)
        block_cost = (self.prefix_cost[end] - self.prefix_cost[start]) / (end - start)
        worth = best_yield(self.rates, age) * block_cost
        self.by_score.update(leaf, worth, user * _MOST_BLOCKS - row.lo)
        due = outlook.first_request_at(outlook.history.parts[user, kind], age + 1)
        if now < outlook.left_at(user):
            due = min(due, outlook.left_at(user))
        self.by_due_request.update(leaf, float(due), 0)

    def refuse_unlikely(self) -> int:
        """Keep only the wanted extents that may well return, and count their blocks."""
        wanted, totals = self.extents.wanted, self.extents.totals
        kept = blocks = 0
        for extent in wanted[: totals.wanted]:
            row = self.extents.rows[extent]
            if self.return_chance(row) >= self.least_chance:
                wanted[kept] = extent
                kept, blocks = kept + 1, blocks + row.hi - row.lo
        totals.wanted = kept
        return blocks

    def return_chance(self, row: Row) -> float:
        """A block returns whenever one below it does, so this is the most of those parts."""
        history, user = self.outlook.history, int(self.last_user[row.run])
        depth, returns = int(row.depth), 0.0
        while depth < history.requests[user]["blocks"]:
            kind, age = self.outlook.predict(user, depth, int(self.state.now), self.rates)
            expected = 0.0
            for later in range(age, AGES):
                expected += self.rates[later] * AGE_WIDTHS_S[later]
            returns, depth = max(returns, expected), int(history.parts[user, kind]["end"])
        return -math.expm1(-returns)
