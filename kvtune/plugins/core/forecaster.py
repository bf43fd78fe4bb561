"""The estimator of `forecast`, fed one request at a time, over a ring of slots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.estimator.hazard import (
    AGE_EDGES_S,
    REMEMBERED_REQUESTS,
    WAITING_WORTH,
    HazardModel,
    best_yields,
    return_rates,
)
from kvtune.estimator.history import EARLIER, KINDS, LEFT, REUSE, SHARED, History, record
from kvtune.estimator.plugin_rules import mean_token_cost, within_prompts

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_INNER_EDGES_S = AGE_EDGES_S[1:-1].astype(np.float64)
_AGE_ENDS_S = np.append(_INNER_EDGES_S, np.inf)


class Reuse(NamedTuple):
    """A stretch of a prompt, and the request that used it last."""

    previous: int
    start_token: int
    tokens: int


class Scores(NamedTuple):
    """What some blocks are worth, and how far that holds in time and up their branches."""

    worth: Floats
    until_s: Floats
    from_token: Integers


class Forecaster:
    """Numbers requests from 0. All depths and lengths are in tokens."""

    def __init__(self, doubling_tokens: float, generation_tokens: int) -> None:
        self.requests, self.now_s = 0, 0.0
        self._doubling_tokens, self._generation_tokens = doubling_tokens, generation_tokens
        self._older_since = self._newer_since = self._newer_tokens = 0
        self._history = History.of(REMEMBERED_REQUESTS, block_tokens=1)
        self._model = HazardModel()
        self.is_waiting = np.zeros(REMEMBERED_REQUESTS, bool)  # by slot
        # A part is scored once at each age.
        self._worth = np.zeros((REMEMBERED_REQUESTS, KINDS))
        self._next_age = np.zeros((REMEMBERED_REQUESTS, KINDS), np.int8)

    @property
    def oldest_request(self) -> int:
        """The history has forgotten those before this one."""
        return self.requests - REMEMBERED_REQUESTS + 1

    @property
    def oldest_recognised(self) -> int:
        """A prompt that only earlier requests have used counts as new."""
        return max(self.oldest_request, self._older_since)

    def observe(
        self, reuses: Sequence[Reuse], prompt_tokens: int, input_tokens: int, now_s: float
    ) -> list[int]:
        """Note a request, and return the earlier ones whose ends it left behind.

        `reuses` come deepest first, and `prompt_tokens` are those in whole blocks.
        """
        history, slot = self._history, self.requests % REMEMBERED_REQUESTS
        now_s = max(now_s, self.now_s)  # requests can overtake each other on their way in
        row, oldest = history.requests[slot], self.oldest_recognised
        row["time_s"], row["blocks"], row["input_tokens"] = now_s, prompt_tokens, input_tokens
        known = [(p % REMEMBERED_REQUESTS, *stretch) for p, *stretch in reuses if p >= oldest]
        rows = np.array(known, REUSE)
        rows = rows[: within_prompts(history, slot, rows)]
        record(history, slot, rows)
        self._next_age[slot], self.is_waiting[slot] = 0, True
        earlier = self.requests - (slot - rows["previous"]) % REMEMBERED_REQUESTS
        self._newer_tokens += prompt_tokens - int(rows["blocks"] @ (earlier >= self._newer_since))
        self.requests, self.now_s = self.requests + 1, now_s
        if self._newer_tokens >= self._generation_tokens:
            self._older_since, self._newer_since = self._newer_since, self.requests
            self._newer_tokens = 0
        if self.requests == self._model.next_training:
            self._model.learn(history)
        left: list[int] = earlier[history.parts["born_at"][rows["previous"], LEFT] == slot].tolist()
        return left

    def note_start(self, request: int) -> bool:
        """Return whether it was waiting until now."""
        slot = request % REMEMBERED_REQUESTS
        was_waiting = request >= self.oldest_request and bool(self.is_waiting[slot])
        self.is_waiting[slot] ^= was_waiting
        return was_waiting

    def is_answer(self, request: int, start_token: int) -> bool:
        return bool(start_token >= self._history.requests["blocks"][request % REMEMBERED_REQUESTS])

    def score(self, requests: Integers, end_tokens: Integers) -> Scores:
        """Score blocks by the request that last used each, and by where each ends."""
        slots, rows = requests % REMEMBERED_REQUESTS, np.arange(len(requests))
        parts, users = self._history.parts.take(slots, axis=0), self._history.requests.take(slots)
        starts, ends = parts["start"], parts["end"]
        kinds = (end_tokens > ends[:, SHARED]).astype(np.intp) + (end_tokens > ends[:, EARLIER])
        kinds[(ends[:, LEFT] > 0) & (end_tokens > starts[:, LEFT])] = LEFT
        born_s = parts["born_s"][rows, kinds]
        ages = _INNER_EDGES_S.searchsorted(self.now_s - born_s, side="right")

        worth, is_stale = self._worth[slots, kinds], self._next_age[slots, kinds] <= ages
        is_waiting = self.is_waiting[slots]
        is_stale &= ~is_waiting
        if is_stale.any():
            rates = return_rates(self._model.weights, self._history.codes[slots, kinds])
            branch_starts = np.where(kinds == SHARED, 0.0, ends[:, SHARED])
            costs = mean_token_cost(branch_starts, ends[rows, kinds], self._doubling_tokens)
            worth = np.where(is_stale, best_yields(rates, ages) * costs, worth)
            stale = slots[is_stale], kinds[is_stale]
            self._worth[stale], self._next_age[stale] = worth[is_stale], ages[is_stale] + 1
        is_answer = end_tokens > users["blocks"]
        worth = np.where(is_answer, worth * users["answer_share"], worth)
        return Scores(
            np.where(is_waiting, WAITING_WORTH - requests, worth),
            np.where(is_waiting, np.inf, born_s + _AGE_ENDS_S[ages]),
            np.where(is_answer, users["blocks"], starts[rows, kinds]),
        )
