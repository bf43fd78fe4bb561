"""The forecast for a whole trace, as it would have stood at each request.

It doesn't depend on a cache's size or contents, so it is made once and every replay shares it.
"""

import math
from threading import Lock
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from kvtune.analysis.reuses import find_reuses
from kvtune.estimator.hazard import (
    AGE_CURVES,
    AGE_EDGES_S,
    AGES,
    LOG_RATE_LIMITS,
    PRIOR_LOG_RATE,
    HazardModel,
    Reals,
    age_after,
    best_yield,
)
from kvtune.estimator.history import (
    LABEL_NAMES,
    LEFT,
    History,
    branch_of,
    describe,
    follow,
    kind_at,
    note_reuse,
    record,
    start_part,
)
from kvtune.native.jit import helper, kernel
from kvtune.native.structs import Row, Struct, Table
from kvtune.traces.trace import Labels, Trace
from kvtune.traces.tree import Floats, Int32s, Int64s

for _function in (record, note_reuse, start_part, follow, describe, kind_at, branch_of):
    helper(_function)
for _formula in (age_after, best_yield):
    helper(_formula)

_CURVES = len(AGE_CURVES)
_outlooks: "WeakKeyDictionary[Trace, dict[int, Outlook]]" = WeakKeyDictionary()
_learning = Lock()


class Outlook(Struct):
    """A request's slot is its number. Nothing here may be read before the request that made it."""

    arrival_s: Floats
    history: History
    weights: Reals  # by lesson
    lesson: Int32s  # by request: the latest that has been learnt

    @classmethod
    def of(cls, trace: Trace, seed: int) -> "Outlook":
        with _learning:
            by_seed = _outlooks.setdefault(trace, {})
            if seed not in by_seed:
                by_seed[seed] = cls.learnt(_blank_history(trace), find_reuses(trace), seed)
            return by_seed[seed]

    @classmethod
    def learnt(cls, history: History, reuses: Table, seed: int) -> Self:
        """`history` has only its requests filled in."""
        model, requests = HazardModel(seed), len(history.requests)
        first_reuse = np.searchsorted(reuses.request, np.arange(requests + 1))
        weights, lesson, seen = [model.weights], np.zeros(requests, np.int32), 0
        while model.next_lesson <= requests:
            _record_requests(history, reuses, first_reuse, seen, model.next_lesson)
            seen = model.next_lesson
            model.learn(history)
            weights.append(model.weights)
            lesson[seen - 1] = 1
        _record_requests(history, reuses, first_reuse, seen, requests)
        arrival_s = history.requests["time_s"].copy()
        return cls(arrival_s, history, np.stack(weights), np.cumsum(lesson, dtype=np.int32))

    def left_at(self, request: int) -> int:
        """The request that leaves the end of this one behind. Their number stands for never."""
        part = self.history.parts[request, LEFT]
        return int(part["born_at"]) if part["end"] else len(self.arrival_s)

    def first_request_at(self, part: Row, age: int) -> int:
        """When `part` reaches `age`."""
        lo, hi = int(part["born_at"]), len(self.arrival_s)
        while lo < hi and age < AGES:
            middle = (lo + hi) >> 1
            is_early = self.arrival_s[middle] - part["born_s"] < AGE_EDGES_S[age]
            lo, hi = (middle + 1, hi) if is_early else (lo, middle)
        return hi

    def predict(self, request: int, depth: int, now: int, rates: Reals) -> tuple[int, int]:
        """Return the kind and age of the part that holds a block, and fill in its return rates.

        These are `hazard.return_rates`, as known when the part reached that age.
        """
        kind = kind_at(self.history, request, depth, self.left_at(request) <= now)
        part = self.history.parts[request, kind]
        age = age_after(self.arrival_s[now] - part["born_s"])
        lesson = int(self.lesson[self.first_request_at(part, age)])
        self.fill_rates(request, kind, age, lesson, rates)
        return kind, age

    def fill_rates(self, request: int, kind: int, age: int, lesson: int, rates: Reals) -> None:
        """Fill in a part's return rates from `age` on."""
        weights = self.weights[lesson]
        for later in range(AGES):
            rates[later] = PRIOR_LOG_RATE[later]
        for curve in range(_CURVES):
            height = np.float32(0)
            for code in self.history.codes[request, kind]:
                height += weights[code, curve]
            for later in range(AGES):
                rates[later] += height * AGE_CURVES[curve, later]
        for later in range(age, AGES):
            rates[later] = math.exp(min(max(rates[later], LOG_RATE_LIMITS[0]), LOG_RATE_LIMITS[1]))


def _blank_history(trace: Trace) -> History:
    history = History.of(len(trace), trace.block_tokens)
    history.requests["time_s"] = trace.arrival_s
    for name in ("blocks", "input_tokens", "output_tokens"):
        history.requests[name] = getattr(trace, name)
    for name in LABEL_NAMES:
        if (column := getattr(trace, name)) is not None:
            history.requests[name] = 1 + (column.codes if isinstance(column, Labels) else column)
    return history


@kernel
def _record_requests(
    history: History, reuses: Table, first_reuse: Int64s, start: int, stop: int
) -> None:
    for request in range(start, stop):
        record(history, request, reuses[first_reuse[request] : first_reuse[request + 1]])
