"""The estimator of `forecast`, fed one finished request at a time, over a ring of slots."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.estimator.hazard import (
    AGE_EDGES_S,
    REMEMBERED_REQUESTS,
    HazardModel,
    best_yields,
    return_rates,
)
from kvtune.estimator.history import EARLIER, KINDS, LEFT, SHARED, History, record
from kvtune.estimator.plugin_rules import mean_token_cost
from kvtune.plugins.vllm.key_memory import KeyMemory

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_INNER_EDGES_S = AGE_EDGES_S[1:-1].astype(np.float64)
_AGE_ENDS_S = np.append(_INNER_EDGES_S, np.inf)


class Scores(NamedTuple):
    """What some chunks are worth, and how far that holds in time and up their branches."""

    worth: Floats
    until_s: Floats
    from_token: NDArray[np.int32]


class Forecaster:
    """Numbers requests as they finish. All depths and lengths are in tokens."""

    def __init__(self, capacity_chunks: int, doubling_tokens: float) -> None:
        self.requests = 0
        self._doubling_tokens = doubling_tokens
        self._keys = KeyMemory(capacity_chunks)
        self._history = History.of(REMEMBERED_REQUESTS, block_tokens=1)
        self._model = HazardModel()
        # A part is scored once at each age.
        self._worth = np.zeros((REMEMBERED_REQUESTS, KINDS))
        self._next_age = np.zeros((REMEMBERED_REQUESTS, KINDS), np.int8)

    @property
    def oldest_request(self) -> int:
        """The history has forgotten those before this one."""
        return self.requests - REMEMBERED_REQUESTS + 1

    def observe(
        self, prompt: dict[int, int], input_tokens: int, output_tokens: int, now_s: float
    ) -> list[int]:
        """Note a finished request, and return the earlier ones whose ends it left behind."""
        history, slot = self._history, self.requests % REMEMBERED_REQUESTS
        reuses = self._keys.use(prompt, self.requests, self.oldest_request)
        earlier = reuses["previous"].tolist()
        reuses["previous"] %= REMEMBERED_REQUESTS
        row = history.requests[slot]
        row["time_s"], row["blocks"] = now_s, next(reversed(prompt), 0)
        row["input_tokens"], row["output_tokens"] = input_tokens, output_tokens
        record(history, slot, reuses)
        self._next_age[slot] = 0
        self.requests += 1
        if self.requests == self._model.next_training:
            self._model.learn(history)
        left_at = history.parts["born_at"][:, LEFT]
        return [request for request in earlier if left_at[request % REMEMBERED_REQUESTS] == slot]

    def score(self, requests: Integers, end_tokens: Integers, now_s: float) -> Scores:
        """Score chunks by the request that last used each, and by where each ends."""
        slots, rows = requests % REMEMBERED_REQUESTS, np.arange(len(requests))
        parts = self._history.parts.take(slots, axis=0)
        starts, ends = parts["start"], parts["end"]
        kinds = (end_tokens > ends[:, SHARED]).astype(np.intp) + (end_tokens > ends[:, EARLIER])
        kinds[(ends[:, LEFT] > 0) & (end_tokens > starts[:, LEFT])] = LEFT
        born_s = parts["born_s"][rows, kinds]
        ages = _INNER_EDGES_S.searchsorted(now_s - born_s, side="right")

        worth, is_stale = self._worth[slots, kinds], self._next_age[slots, kinds] <= ages
        if is_stale.any():
            rates = return_rates(self._model.weights, self._history.codes[slots, kinds])
            branch_starts = np.where(kinds == SHARED, 0.0, ends[:, SHARED])
            costs = mean_token_cost(branch_starts, ends[rows, kinds], self._doubling_tokens)
            worth = np.where(is_stale, best_yields(rates, ages) * costs, worth)
            self._worth[slots, kinds], self._next_age[slots, kinds] = worth, ages + 1
        return Scores(worth, born_s + _AGE_ENDS_S[ages], starts[rows, kinds])
