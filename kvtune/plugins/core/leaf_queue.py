"""The runs that may be evicted, cheapest first. A leaf is scored only when a victim is needed."""

import heapq
import math
from typing import Any

from kvtune.plugins.core.forecaster import Forecaster
from kvtune.plugins.core.hash_tree import Run

_UNSCORED = -1


class LeafQueue:
    """A heap's entry counts only while its stamp is its run's."""

    def __init__(self, forecaster: Forecaster, block_tokens: int) -> None:
        self._forecaster, self._block_tokens = forecaster, block_tokens
        self._stamps: dict[Run, int] = {}
        self._of_request: dict[int, Run] = {}  # a request's runs lie on one path
        self._due: dict[Run, None] = {}
        self._by_worth: list[tuple[float, int, int, Run]] = []
        self._by_expiry_s: list[tuple[float, int, Run]] = []
        self._last_stamp = 0

    def __len__(self) -> int:
        return len(self._stamps)

    def update(self, run: Run) -> None:
        """List `run` if it is a leaf, to be scored anew."""
        if run.is_leaf:
            self._stamps[run], self._due[run] = _UNSCORED, None
            self._of_request[run.last_user] = run
        else:
            self.discard(run)

    def discard(self, run: Run) -> None:
        if self._stamps.pop(run, None) is not None:
            self._due.pop(run, None)
            if self._of_request.get(run.last_user) is run:
                del self._of_request[run.last_user]

    def expire(self, request: int) -> None:
        if run := self._of_request.get(request):
            self.update(run)

    def expire_all(self) -> None:
        for run in list(self._stamps):
            self.update(run)

    def cheapest(self) -> Run:
        """Among equals, the one that was used longest ago."""
        stamps, by_worth, by_expiry_s = self._stamps, self._by_worth, self._by_expiry_s
        while by_expiry_s and by_expiry_s[0][0] <= self._forecaster.now_s:
            _, stamp, run = heapq.heappop(by_expiry_s)
            if stamps.get(run) == stamp:
                self._due[run] = None
        if self._due:
            self._score_due()
        while stamps.get(by_worth[0][-1]) != by_worth[0][-2]:
            heapq.heappop(by_worth)
        return by_worth[0][-1]

    def _score_due(self) -> None:
        for run in self._due:
            worth, until_s = self._forecaster.score(run.last_user, run.depth * self._block_tokens)
            self._stamps[run] = self._last_stamp = stamp = self._last_stamp + 1
            heapq.heappush(self._by_worth, (worth, run.last_user, stamp, run))
            if until_s < math.inf:
                heapq.heappush(self._by_expiry_s, (until_s, stamp, run))
        self._due.clear()
        self._compact(self._by_worth)
        self._compact(self._by_expiry_s)

    def _compact(self, heap: list[Any]) -> None:
        if len(heap) > 2 * len(self._stamps) + 64:
            heap[:] = [entry for entry in heap if self._stamps.get(entry[-1]) == entry[-2]]
            heapq.heapify(heap)
