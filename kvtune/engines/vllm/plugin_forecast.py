"""`vllm-forecast` and `vllm-offload-forecast`: kvtune's plug-ins, with no more than they know.

Unlike `forecast`, they see no labels and no answer's length, forget old prompts, learn whether
answers come back, and take a token's cost to rise in a straight line.
"""

import math
from typing import Self

import numpy as np

from kvtune.engines.vllm.rules import VLLM_OFFLOAD
from kvtune.estimator.hazard import AGES, REMEMBERED_REQUESTS, Reals, best_yield
from kvtune.estimator.history import KINDS, branch_of
from kvtune.estimator.plugin_rules import doubling_depth, generation_tokens, mean_token_cost
from kvtune.native.jit import helper
from kvtune.native.structs import Table, new_table
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans
from kvtune.policies.forecast.predictor import Knowledge, ReusePredictor
from kvtune.policies.forecast.scored_leaves import ScoredLeafPolicy, scored_parts

helper(mean_token_cost)


class PluginForecast(ScoredLeafPolicy):
    scores: Table  # by slot and kind: a part is scored once at each age
    rates: Reals
    doubling_tokens: float

    @classmethod
    def build(cls, setup: Setup) -> Self:
        return cls.seeing_chunks_of(setup, VLLM_OFFLOAD.chunk_tokens)

    @classmethod
    def seeing_chunks_of(cls, setup: Setup, chunk_tokens: int) -> Self:
        knowledge = _plugin_knowledge(setup, chunk_tokens)
        return cls(
            *scored_parts(setup),
            predictor=ReusePredictor.of(setup, seed=0, knowledge=knowledge),
            scores=new_table(len(setup.trace) * KINDS, worth=np.float64, next_age=np.int8),
            rates=np.zeros(AGES, np.float32),
            doubling_tokens=_doubling_tokens(setup),
        )

    def advance(self, now: Moment, evicted: Spans) -> None:
        self.predictor.observe(now)
        self.expire_left_behind()
        self.expire_leaves_of(self.predictor.arrivals.latest())
        self.expire_leaves_of(self.predictor.arrivals.latest() + 1 - REMEMBERED_REQUESTS)

    def score_answer(self, user: int, depth: int) -> tuple[float, float]:
        share = float(self.predictor.history.requests[user].answer_share)
        if share > 0:
            worth, until_s = self.score(user, depth)
            return worth * share, until_s
        return 0.0, np.inf

    def score(self, user: int, depth: int) -> tuple[float, float]:
        predictor, latest = self.predictor, self.predictor.arrivals.latest()
        if user <= latest + 1 - REMEMBERED_REQUESTS:
            return -np.inf, np.inf
        kind, age = predictor.part_at(user, depth, latest)
        score = self.scores[user * KINDS + kind]
        if score.next_age <= age:
            version = predictor.model_version[latest]
            predictor.fill_rates(user, kind, age, version, self.rates)
            start, end = branch_of(predictor.history, user, kind)
            cost = mean_token_cost(float(start), float(end), self.doubling_tokens)
            score.worth, score.next_age = best_yield(self.rates, age) * cost, age + 1
        return float(score.worth), predictor.age_ends_s(user, kind, age)


def _plugin_knowledge(setup: Setup, chunk_tokens: int) -> Knowledge:
    block_tokens = int(setup.trace.block_tokens)
    chunk_blocks = max(chunk_tokens // block_tokens, 1)
    chunk_tokens = chunk_blocks * block_tokens
    tokens = generation_tokens(int(setup.capacity_blocks) * block_tokens)
    # All generations that never fill are alike, so replays at those capacities share a predictor.
    tokens = min(tokens, setup.trace.unique_blocks * block_tokens + 1)
    return Knowledge(block_tokens, chunk_tokens, tokens, REMEMBERED_REQUESTS, sees_outcome=False)


def _doubling_tokens(setup: Setup) -> float:
    """What the plug-in's environment would say, read from the deep end of the costs."""
    costs, step = setup.prefix_cost, setup.trace.block_tokens
    if len(costs) < 3:
        return math.inf
    depth = (len(costs) - 3) * step
    return float(doubling_depth(lambda tokens: float(costs[tokens // step]), depth, step))
