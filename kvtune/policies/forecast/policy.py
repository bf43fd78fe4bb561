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
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.policies.forecast.predictor import ReusePredictor
from kvtune.policies.forecast.scored_leaves import ScoredLeafPolicy, scored_parts
from kvtune.traces.tree import Floats

_admit, _trim = helper(RunPolicy.admit), helper(RunPolicy.trim)  # kernels have no super()


class Forecast(ScoredLeafPolicy):
    prefix_cost: Floats
    weighs_cost: bool
    rates: Reals
    held: Row
    min_return: float
    idle_limit_blocks: int

    @classmethod
    def build(
        cls,
        setup: Setup,
        objective: Literal["compute", "hits"] = "compute",
        min_return: Annotated[float, Meta(ge=0, le=1)] = 0.0,
        headroom: Annotated[float, Meta(ge=0, lt=1)] = 0.0,
        seed: Annotated[int, Meta(ge=0)] = 0,
    ) -> Self:
        return cls(
            *scored_parts(setup),
            predictor=ReusePredictor.of(setup, seed),
            prefix_cost=setup.prefix_cost,
            weighs_cost=objective == "compute",
            rates=np.zeros(AGES, np.float32),
            held=new_row(blocks=np.int64),
            min_return=min_return,
            idle_limit_blocks=setup.capacity_blocks - int(headroom * setup.capacity_blocks),
        )

    def advance(self, now: Moment, evicted: Spans) -> None:
        # Early demotion needs a pause between requests, and comes before this one is known.
        if now.time_s > self.predictor.time_s():
            self.evict(self.held.blocks - self.idle_limit_blocks, now, evicted)
        self.predictor.observe(now)
        self.expire_leaves_of(self.predictor.arrivals.latest())
        self.expire_left_behind()

    def acquire(self, spans: Spans, now: Moment) -> int:
        self.note_start(now)
        missing = self.pin(spans)
        return self.refuse_unlikely() if self.min_return else missing

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        before = admitted.size.blocks
        _admit(self, spans, now, admitted)
        self.held.blocks += admitted.size.blocks - before

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        freed = _trim(self, extent, blocks, dropped)
        self.held.blocks -= freed
        return freed

    def score(self, user: int, depth: int) -> tuple[float, float]:
        kind, age = self.predict(user, depth)
        worth = best_yield(self.rates, age)
        if self.weighs_cost:
            start, end = branch_of(self.predictor.history, user, kind)
            worth *= (self.prefix_cost[end] - self.prefix_cost[start]) / (end - start)
        return worth, self.predictor.age_ends_s(user, kind, age)

    def predict(self, user: int, depth: int) -> tuple[int, int]:
        """Return the kind and age of a block's part. Fill in its rates, as known at that age."""
        predictor = self.predictor
        kind, age = predictor.part_at(user, depth, predictor.arrivals.latest())
        predictor.fill_rates(user, kind, age, predictor.version_at_age(user, kind, age), self.rates)
        return kind, age

    def refuse_unlikely(self) -> int:
        """Keep only the wanted extents that may well return, and count their blocks."""
        wanted, totals = self.extents.wanted, self.extents.totals
        kept = blocks = 0
        for extent in wanted[: totals.wanted]:
            row = self.extents.rows[extent]
            if self.return_chance(row) >= self.min_return:
                wanted[kept] = extent
                kept, blocks = kept + 1, blocks + row.hi - row.lo
        totals.wanted = kept
        return blocks

    def return_chance(self, row: Row) -> float:
        """A block returns whenever one below it does, so this is the most of those parts."""
        history, user = self.predictor.history, self.predictor.arrivals.last_user(row.run)
        depth, returns = int(row.depth), 0.0
        while user != NONE and depth < history.requests[user]["blocks"]:
            kind, age = self.predict(user, depth)
            expected = 0.0
            for later in range(age, AGES):
                expected += self.rates[later] * AGE_WIDTHS_S[later]
            returns, depth = max(returns, expected), int(history.parts[user, kind]["end"])
        return -math.expm1(-returns)
