"""CLOCK (Corbató, 1968) with one bit: FIFO in which a hit buys a block another lap.

Departure: a pinned block keeps its bit and its place at the old end.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.native.structs import new_array
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup

CACHED = 0


class Clock(QueuePolicy):
    was_hit: NDArray[np.bool_]

    @classmethod
    def build(cls, setup: Setup) -> Self:
        slots, queues, scan = queue_parts(setup, queues=1)
        return cls(slots, queues, scan, new_array(slots.room(), np.bool_))

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        self.was_hit[lowest:end] = True

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        self.was_hit[lowest:end] = False
        self.queues.push_range(CACHED, end - 1, lowest)

    def take_victims(self, blocks: int, now: Moment) -> tuple[int, int]:
        oldest = self.oldest_unpinned(CACHED)
        while oldest >= 0:
            newest, lowest = oldest, self.droppable_range(oldest, blocks)
            while newest > lowest and self.was_hit[newest - 1] == self.was_hit[oldest]:
                newest -= 1
            if not self.was_hit[oldest]:
                self.queues.unlink_range(oldest, newest)
                return oldest, newest
            self.was_hit[newest : oldest + 1] = False
            self.queues.move_range(CACHED, oldest, newest)
            oldest = self.oldest_unpinned(CACHED)
        return NONE, NONE
