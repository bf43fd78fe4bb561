"""The runs that may be evicted, in arrays, so that numpy can score and compare them in bulk."""

import numpy as np

from kvtune.plugins.core.forecaster import Floats, Forecaster, Integers
from kvtune.plugins.core.hash_tree import NO_ROW, Run

_FIRST_ROWS = 256


class LeafTable:
    def __init__(self, forecaster: Forecaster, block_tokens: int) -> None:
        self._forecaster, self._block_tokens = forecaster, block_tokens
        self._runs: list[Run] = []
        self._cheapest: Run | None = None  # until anything changes
        self._set_arrays(np.zeros((3, _FIRST_ROWS), np.int64), np.zeros((2, _FIRST_ROWS)))

    def __len__(self) -> int:
        return len(self._runs)

    def update(self, run: Run) -> None:
        """List `run` if it is a leaf, to be scored anew."""
        if not run.is_leaf:
            self.discard(run)
            return
        if run.row == NO_ROW:
            run.row = len(self._runs)
            self._runs.append(run)
        if run.row == len(self._worth):
            self._set_arrays(np.tile(self._integers, 2), np.tile(self._floats, 2))
        self._last_user[run.row], self._until_s[run.row] = run.last_user, -np.inf
        self._end_token[run.row] = (run.depth + run.held_blocks) * self._block_tokens
        self._cheapest = None

    def discard(self, run: Run) -> None:
        if run.row == NO_ROW:
            return
        row, last = run.row, self._runs.pop()
        if last is not run:
            self._integers[:, row] = self._integers[:, last.row]
            self._floats[:, row] = self._floats[:, last.row]
            self._runs[row], last.row = last, row
        run.row, self._cheapest = NO_ROW, None

    def replace_by_parent(self, run: Run) -> None:
        """`run` has been evicted. A parent of the same part of a prompt takes over its score."""
        parent, row = run.parent, run.row
        if parent and parent.is_leaf and parent.last_user == run.last_user:
            end_token = run.depth * self._block_tokens
            if end_token > self._from_token[row]:
                self._runs[row] = self._cheapest = parent
                self._end_token[row], parent.row, run.row = end_token, row, NO_ROW
                return
        self.discard(run)
        if parent:
            self.update(parent)

    def expire(self, requests: list[int]) -> None:
        """Have the leaves that these used last scored anew, and any whose time is up."""
        self._cheapest = None
        for request in requests:
            self._until_s[: len(self)][self._last_user[: len(self)] == request] = -np.inf

    def expire_all(self) -> None:
        self._until_s[:], self._cheapest = -np.inf, None

    def cheapest(self) -> Run:
        """Among equals, the one that was used longest ago."""
        if self._cheapest:
            return self._cheapest
        forecaster, users = self._forecaster, self._last_user[: len(self)]
        row = users.argmin()
        if users[row] >= forecaster.oldest_request:
            worth = self._worth[: len(self)]
            due = np.flatnonzero(self._until_s[: len(self)] <= forecaster.now_s)
            if len(due):
                scores = forecaster.score(users[due], self._end_token[due])
                worth[due], self._until_s[due], self._from_token[due] = scores
            rows = np.flatnonzero(worth == worth.min())
            row = rows[users[rows].argmin()]
        cheapest = self._cheapest = self._runs[int(row)]
        return cheapest

    def _set_arrays(self, integers: Integers, floats: Floats) -> None:
        self._integers, self._floats = integers, floats
        self._last_user, self._end_token, self._from_token = integers
        self._worth, self._until_s = floats
