"""`vllm-offload-forecast`: kvtune's plug-in for vLLM's DRAM tier, with no more than it knows.

Unlike `forecast`, it sees no labels, forgets old keys, learns of a request only once that has
finished, and takes a token's cost to rise in a straight line. A head that HBM served counts as
used, because the plug-in finds it through the parents of the chunks that are loaded.
"""

import math
from typing import Self

import numpy as np

from kvtune.engines.vllm.plugin_outlook import plugin_outlook
from kvtune.estimator.hazard import AGES, REMEMBERED_REQUESTS, Reals, age_after, best_yield
from kvtune.estimator.history import KINDS, branch_of, kind_at
from kvtune.estimator.plugin_rules import doubling_depth, mean_token_cost
from kvtune.native.jit import helper
from kvtune.native.structs import Table, new_table
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans
from kvtune.policies.forecast.outlook import Outlook
from kvtune.policies.forecast.scored_leaves import ScoredLeafPolicy, scored_parts

helper(mean_token_cost)


class OffloadForecast(ScoredLeafPolicy):
    outlook: Outlook
    verdicts: Table  # by request and kind: a part is judged once at each age
    rates: Reals
    block_tokens: int
    doubling_tokens: float

    @classmethod
    def build(cls, setup: Setup) -> Self:
        trace = setup.trace
        return cls(
            *scored_parts(setup),
            outlook=plugin_outlook(trace, setup.capacity_blocks),
            verdicts=new_table(len(trace) * KINDS, worth=np.float64, next_age=np.int8),
            rates=np.zeros(AGES, np.float32),
            block_tokens=trace.block_tokens,
            doubling_tokens=_doubling_tokens(setup),
        )

    def advance(self, now: Moment, evicted: Spans) -> None:
        self.note_arrival(now)

    def score(self, leaf: int) -> None:
        row, outlook, now = self.extents.rows[leaf], self.outlook, int(self.state.now)
        user = int(self.last_user[row.run])
        if user >= now:
            self.set_score(leaf, np.inf, now + 1)
            return
        if user <= now - REMEMBERED_REQUESTS:
            self.set_score(leaf, -np.inf, len(outlook.arrival_s))
            return
        was_left = outlook.left_at(user) < now
        kind = kind_at(outlook.history, user, int(row.depth) * self.block_tokens, was_left)
        part = outlook.history.parts[user, kind]
        age = age_after(outlook.arrival_s[now] - part["born_s"])
        due = min(outlook.first_request_at(part, age + 1), user + REMEMBERED_REQUESTS)
        if not was_left:
            due = min(due, outlook.left_at(user) + 1)
        self.set_score(leaf, self.worth(user, kind, age), due)

    def worth(self, user: int, kind: int, age: int) -> float:
        verdict, outlook = self.verdicts[user * KINDS + kind], self.outlook
        if verdict.next_age <= age:
            outlook.fill_rates(user, kind, age, int(outlook.lesson[self.state.now - 1]), self.rates)
            start, end = branch_of(outlook.history, user, kind)
            cost = mean_token_cost(float(start), float(end), self.doubling_tokens)
            verdict.worth, verdict.next_age = best_yield(self.rates, age) * cost, age + 1
        return float(verdict.worth)


def _doubling_tokens(setup: Setup) -> float:
    """What the plug-in's environment would say, read from the deep end of the costs."""
    costs, step = setup.prefix_cost, setup.trace.block_tokens
    if len(costs) < 3:
        return math.inf
    depth = (len(costs) - 3) * step
    return float(doubling_depth(lambda tokens: float(costs[tokens // step]), depth, step))
