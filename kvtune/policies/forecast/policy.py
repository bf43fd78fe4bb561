"""`forecast`: evict the leaf that is expected to save least per block and second held.

It is kvtune's own. The score is a Gittins index, as LHD (Beckmann et al., NSDI 2018) approximates
one, but from a model of each branch where LHD has a histogram for each class.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta

from kvtune.estimator.hazard import AGE_WIDTHS_S, AGES, Reals, best_yield
from kvtune.estimator.history import branch_of
from kvtune.native.jit import helper
from kvtune.native.structs import Row, new_row
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.policies.forecast.outlook import Outlook
from kvtune.policies.forecast.scored_leaves import ScoredLeafPolicy, scored_parts
from kvtune.traces.tree import Floats

_admit, _trim = helper(RunPolicy.admit), helper(RunPolicy.trim)  # kernels have no super()


class Forecast(ScoredLeafPolicy):
    outlook: Outlook
    prefix_cost: Floats
    rates: Reals
    held: Row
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
        by_blocks = np.arange(len(setup.prefix_cost), dtype=np.float64)
        return cls(
            *scored_parts(setup),
            outlook=Outlook.of(setup.trace, seed),
            prefix_cost=setup.prefix_cost if objective == "compute" else by_blocks,
            rates=np.zeros(AGES, np.float32),
            held=new_row(blocks=np.int64),
            least_chance=min_return,
            resting_blocks=setup.capacity_blocks - int(headroom * setup.capacity_blocks),
        )

    def advance(self, now: Moment, evicted: Spans) -> None:
        # Early demotion needs a pause between requests, and comes before this one is known.
        if now.time_s > self.outlook.arrival_s[self.state.now]:
            self.evict(self.held.blocks - self.resting_blocks, now, evicted)
        self.note_arrival(now)

    def acquire(self, spans: Spans, now: Moment) -> int:
        missing = self.pin(spans)
        return self.refuse_unlikely() if self.least_chance else missing

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        before = admitted.size.blocks
        _admit(self, spans, now, admitted)
        self.held.blocks += admitted.size.blocks - before

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        freed = _trim(self, extent, blocks, dropped)
        self.held.blocks -= freed
        return freed

    def score(self, leaf: int) -> None:
        row, outlook, now = self.extents.rows[leaf], self.outlook, int(self.state.now)
        user = int(self.last_user[row.run])
        kind, age = outlook.predict(user, int(row.depth), now, self.rates)
        start, end = branch_of(outlook.history, user, kind)
        block_cost = (self.prefix_cost[end] - self.prefix_cost[start]) / (end - start)
        worth = best_yield(self.rates, age) * block_cost
        due = outlook.first_request_at(outlook.history.parts[user, kind], age + 1)
        if now < outlook.left_at(user):
            due = min(due, outlook.left_at(user))
        self.set_score(leaf, worth, due)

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
