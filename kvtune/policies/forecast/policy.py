"""`forecast`: evict the leaf that is expected to save least per block and second held.

It is kvtune's own. The score is a Gittins index, as LHD (Beckmann et al., NSDI 2018) approximates
one, but from a model of each branch where LHD has a histogram for each class.
"""

import math
from typing import Annotated, Literal, Self

import numpy as np
from msgspec import Meta

from kvtune.estimator import history
from kvtune.estimator.hazard import AGE_WIDTHS_S, AGES, Reals, best_yield
from kvtune.estimator.history import KINDS
from kvtune.estimator.plugin_rules import mean_token_cost
from kvtune.native.jit import helper
from kvtune.native.structs import Row, Table, new_row, new_table
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.policies.forecast.predictor import ReusePredictor, whole_log
from kvtune.policies.forecast.scored_leaves import ScoredLeafPolicy, scored_parts
from kvtune.traces.tree import Floats

_admit, _trim = helper(RunPolicy.admit), helper(RunPolicy.trim)  # kernels have no super()
helper(mean_token_cost)


class Forecast(ScoredLeafPolicy):
    prefix_cost: Floats  # if it is empty, a token's cost rises in a straight line
    doubling_tokens: float  # of that line
    scores: Table  # by slot and kind: a part is scored once at each age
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
        hints: bool = False,
    ) -> Self:
        predictor = ReusePredictor.of(setup, seed, whole_log(hints))
        doubling_tokens = math.inf if objective == "hits" else None
        return cls.around(predictor, setup, doubling_tokens, min_return, headroom)

    @classmethod
    def around(
        cls,
        predictor: ReusePredictor,
        setup: Setup,
        doubling_tokens: float | None,
        min_return: float = 0.0,
        headroom: float = 0.0,
    ) -> Self:
        """Without `doubling_tokens`, it goes by the exact costs."""
        return cls(
            *scored_parts(setup),
            predictor=predictor,
            prefix_cost=setup.prefix_cost[:0] if doubling_tokens else setup.prefix_cost,
            doubling_tokens=doubling_tokens or math.nan,
            scores=new_table(len(setup.trace) * KINDS, worth=np.float64, next_age=np.int8),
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
        self.expire_leaves_of(self.predictor.oldest_slot() - 1)
        self.expire_left_behind()

    def finish(self, output_tokens: int, now: Moment) -> None:
        slot = self.predictor.arrivals.slot_of(now.request)
        if slot != NONE:
            history.finish(self.predictor.history, slot, output_tokens)
            for kind in range(KINDS):
                self.scores[slot * KINDS + kind].next_age = 0
            self.expire_leaves_of(slot)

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
        predictor = self.predictor
        if user < predictor.oldest_slot():
            return -np.inf, np.inf
        kind, age = predictor.part_at(user, depth)
        score = self.scores[user * KINDS + kind]
        if score.next_age <= age:
            predictor.fill_rates(user, kind, age, self.rates)
            start, end = history.branch_of(predictor.history, user, kind)
            score.worth = best_yield(self.rates, age) * self.mean_cost(start, end)
            score.next_age = age + 1
        return float(score.worth), predictor.age_ends_s(user, kind, age)

    def score_answer(self, user: int, depth: int) -> tuple[float, float]:
        share = float(self.predictor.history.requests[user].answer_share)
        if share > 0:
            worth, until_s = self.score(user, depth)
            return worth * share, until_s
        return 0.0, np.inf

    def mean_cost(self, start: int, end: int) -> float:
        if len(self.prefix_cost):
            return float(self.prefix_cost[end] - self.prefix_cost[start]) / (end - start)
        return mean_token_cost(float(start), float(end), self.doubling_tokens)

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
        past, user = self.predictor.history, self.predictor.arrivals.last_user(row.run)
        depth, returns = int(row.depth), 0.0
        while user != NONE and depth < past.requests[user]["blocks"]:
            kind, age = self.predictor.part_at(user, depth)
            self.predictor.fill_rates(user, kind, age, self.rates)
            expected = 0.0
            for later in range(age, AGES):
                expected += self.rates[later] * AGE_WIDTHS_S[later]
            returns, depth = max(returns, expected), int(past.parts[user, kind]["end"])
        return -math.expm1(-returns)
