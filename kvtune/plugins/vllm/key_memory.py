"""Which request last used each chunk, cached or not, in bounded memory."""

from itertools import groupby

import numpy as np

from kvtune.estimator.history import REUSE, Rows
from kvtune.estimator.plugin_rules import GENERATION_TOKENS, generation_chunks

_NOBODY = -1


class KeyMemory:
    """Keeps two generations of fingerprints, and drops the older when the newer is full."""

    def __init__(self, capacity_chunks: int) -> None:
        self._generation_chunks = generation_chunks(capacity_chunks)
        self._newer: dict[int, int] = {}
        self._older: dict[int, int] = {}
        self._newer_tokens = 0

    def __len__(self) -> int:
        return len(self._newer) + len(self._older)

    def use(self, prompt: dict[int, int], request: int, oldest: int) -> Rows:
        """Give `request` the prompt, which maps the ends of chunks, in order, to fingerprints.

        Return the stretches of tokens that requests from `oldest` on last used, deepest first.
        """
        newer, older = self._newer, self._older
        users, start = [], 0
        for end, fingerprint in prompt.items():
            user = newer.get(fingerprint)
            if user is None:
                user = older.pop(fingerprint, _NOBODY)
                self._newer_tokens += end - start
            newer[fingerprint], start = request, end
            users.append(user)
        if self._newer_tokens >= GENERATION_TOKENS and len(newer) >= self._generation_chunks:
            self._older, self._newer, self._newer_tokens = newer, {}, 0

        bounds, first, reuses = [0, *prompt], 0, []
        for user, stretch in groupby(users):
            last = first + len(list(stretch))
            if max(oldest, 0) <= user < request:
                reuses.append((user, bounds[first], bounds[last] - bounds[first]))
            first = last
        return np.array(reuses[::-1], REUSE)
