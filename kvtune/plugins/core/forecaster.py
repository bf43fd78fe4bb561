"""The estimator of `forecast`, fed one request at a time, over a ring of slots."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kvtune.estimator.hazard import (
    AGE_EDGES_S,
    REMEMBERED_REQUESTS,
    WAITING_WORTH,
    HazardModel,
    best_yield,
    return_rates,
)
from kvtune.estimator.history import KINDS, LEFT, REUSE, History, branch_of, finish, kind_at, record
from kvtune.estimator.plugin_rules import mean_token_cost, within_prompts

_AGE_ENDS_S: list[float] = [*AGE_EDGES_S[1:-1].tolist(), math.inf]


class Reuse(NamedTuple):
    """A stretch of a prompt, and the request that used it last."""

    previous: int
    start_token: int
    tokens: int


class Forecaster:
    """Numbers requests from 0. All depths and lengths are in tokens."""

    def __init__(self, doubling_tokens: float, generation_tokens: int) -> None:
        self.requests, self.now_s = 0, 0.0
        self._doubling_tokens, self._generation_tokens = doubling_tokens, generation_tokens
        self._older_since = self._newer_since = self._newer_tokens = 0
        self._history = History.of(REMEMBERED_REQUESTS, block_tokens=1)
        self._model = HazardModel()
        self.waiting: set[int] = set()
        # By slot and kind, a part's worth and the age at which it was scored.
        self._scores: dict[int, tuple[float, int]] = {}

    @property
    def oldest_request(self) -> int:
        """The history has forgotten those before this one."""
        return self.requests - REMEMBERED_REQUESTS + 1

    @property
    def oldest_recognised(self) -> int:
        """A prompt that only earlier requests have used counts as new."""
        return max(self.oldest_request, self._older_since)

    def observe(
        self,
        reuses: Sequence[Reuse],
        prompt_tokens: int,
        input_tokens: int,
        now_s: float,
        is_last_turn: bool,
    ) -> list[int]:
        """Note a request, and return the earlier ones whose ends it left behind.

        `reuses` come deepest first, and `prompt_tokens` are those in whole blocks.
        """
        history, slot = self._history, self.requests % REMEMBERED_REQUESTS
        now_s = max(now_s, self.now_s)  # requests can overtake each other on their way in
        row, oldest = history.requests[slot], self.oldest_recognised
        row["time_s"], row["blocks"], row["input_tokens"] = now_s, prompt_tokens, input_tokens
        row["is_last_turn"] = is_last_turn
        known = [(p % REMEMBERED_REQUESTS, *stretch) for p, *stretch in reuses if p >= oldest]
        rows = np.array(known, REUSE)
        rows = rows[: within_prompts(history, slot, rows)]
        record(history, slot, rows)
        self._drop_scores(slot)
        self.waiting.add(self.requests)
        self.waiting.discard(self.requests - REMEMBERED_REQUESTS)
        left_behind = []
        self._newer_tokens += prompt_tokens
        for previous, _, tokens in rows.tolist():
            earlier = self.requests - (slot - previous) % REMEMBERED_REQUESTS
            self._newer_tokens -= tokens * (earlier >= self._newer_since)
            if history.parts[previous, LEFT]["born_at"] == slot:
                left_behind.append(earlier)
        self.requests, self.now_s = self.requests + 1, now_s
        if self._newer_tokens >= self._generation_tokens:
            self._older_since, self._newer_since = self._newer_since, self.requests
            self._newer_tokens = 0
        if self.requests == self._model.next_training:
            self._model.learn(history)
        return left_behind

    def note_finish(self, request: int, output_tokens: int) -> None:
        if request >= self.oldest_request:
            finish(self._history, request % REMEMBERED_REQUESTS, output_tokens)
            self._drop_scores(request % REMEMBERED_REQUESTS)

    def is_answer(self, request: int, start_token: int) -> bool:
        return bool(start_token >= self._history.requests[request % REMEMBERED_REQUESTS]["blocks"])

    def score(self, request: int, start_token: int) -> tuple[float, float]:
        """The worth of a block that `request` used last, and until when that holds."""
        if request < self.oldest_request:
            return -math.inf, math.inf
        if request in self.waiting:
            return WAITING_WORTH - request, math.inf
        history, slot, share = self._history, request % REMEMBERED_REQUESTS, 1.0
        if self.is_answer(request, start_token):
            share = float(history.requests[slot]["answer_share"])
            if not share:
                return 0.0, math.inf
        kind = kind_at(history, slot, start_token, bool(history.parts[slot, LEFT]["end"]))
        born_s = float(history.parts[slot, kind]["born_s"])
        age = bisect_right(_AGE_ENDS_S, self.now_s - born_s)
        worth, scored_age = self._scores.get(slot * KINDS + kind, (0.0, -1))
        if scored_age < age:
            rates = return_rates(self._model.weights, history.codes[slot, kind]).tolist()
            cost = mean_token_cost(*branch_of(history, slot, kind), self._doubling_tokens)
            worth = best_yield(rates, age) * cost
            self._scores[slot * KINDS + kind] = worth, age
        return worth * share, born_s + _AGE_ENDS_S[age]

    def _drop_scores(self, slot: int) -> None:
        for kind in range(KINDS):
            self._scores.pop(slot * KINDS + kind, None)
