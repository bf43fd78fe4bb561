"""Belady's oracle (IBM Systems Journal, 1966): evict what is needed furthest in the future.

Among blocks that the same request needs next, the deepest goes first, so no hole is made. This
bounds the hit count of every policy that admits all blocks. It doesn't bound compute saved.
"""

from typing import Self

import numpy as np

from kvtune.policies.core.extents import Extents
from kvtune.policies.core.future import Future
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans


class Belady(RunPolicy):
    future: Future
    heap: Heap

    @classmethod
    def build(cls, setup: Setup) -> Self:
        extents = Extents.of(setup)
        return cls(extents, Future.of(setup.trace), Heap.of(len(extents.rows)))

    def advance(self, now: Moment, evicted: Spans) -> None:
        self.future.advance_past(now.request)

    def on_idle(self, extent: int, now: Moment) -> None:
        row = self.extents.rows[extent]
        self.heap.insert(extent, -np.float64(self.future.next_request[row.run]), -int(row.lo))

    def on_withdraw(self, extent: int) -> None:
        self.heap.withdraw(extent)

    def on_cut(self, extent: int, rest: int) -> None:
        self.heap.insert(rest, self.heap.key_of(extent), -int(self.extents.rows[rest].lo))

    def pick_victim(self, now: Moment) -> int:
        return self.heap.lowest()
