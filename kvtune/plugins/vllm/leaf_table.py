"""The leaves that may be evicted, in arrays, so that numpy can score and compare them in bulk."""

import numpy as np

from kvtune.plugins.vllm.entry import NO_ROW, Entry
from kvtune.plugins.vllm.forecaster import Forecaster


class LeafTable:
    def __init__(self, capacity_chunks: int) -> None:
        self._entries: list[Entry] = []
        self._integers = np.zeros((3, capacity_chunks), np.int64)
        self._floats = np.zeros((2, capacity_chunks))
        self._last_user, self._end_token, self._from_token = self._integers
        self._worth, self._until_s = self._floats

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, entry: Entry) -> None:
        entry.row = row = len(self._entries)
        self._entries.append(entry)
        self._last_user[row], self._end_token[row] = entry.last_user, entry.end_token
        self._until_s[row] = -np.inf

    def discard(self, entry: Entry) -> None:
        if entry.row == NO_ROW:
            return
        row, last = entry.row, self._entries.pop()
        if last is not entry:
            self._integers[:, row] = self._integers[:, last.row]
            self._floats[:, row] = self._floats[:, last.row]
            self._entries[row], last.row = last, row
        entry.row = NO_ROW

    def expire(self, request: int) -> None:
        """Have the leaves that `request` last used scored anew."""
        self._until_s[: len(self)][self._last_user[: len(self)] == request] = -np.inf

    def take_cheapest(self, forecaster: Forecaster, now_s: float) -> tuple[list[Entry], int]:
        """Remove the leaf that is worth least, with its equals in the request's other KV groups.

        Also return the token from which on the chunks above them are worth the same.
        """
        users, worth = self._last_user[: len(self)], self._worth[: len(self)]
        oldest = int(users.min())
        if oldest < forecaster.oldest_request:
            rows, from_token = np.flatnonzero(users == oldest), 0
        else:
            due = np.flatnonzero(self._until_s[: len(self)] <= now_s)
            if len(due):
                scores = forecaster.score(users[due], self._end_token[due], now_s)
                worth[due], self._until_s[due], self._from_token[due] = scores
            rows = np.flatnonzero(worth == worth.min())
            if len(rows) > 1:
                rows = rows[users[rows] == users[rows].min()]
            from_token = int(self._from_token[rows[0]])
        leaves = [self._entries[row] for row in rows]
        for leaf in leaves:
            self.discard(leaf)
        return leaves, from_token
