"""Least frequently used, without ageing. Ties go by recency, and eviction forgets a count."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, new_row
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup


class Lfu(QueuePolicy):
    """Queue n holds the blocks that were hit n times."""

    hits: Row

    @classmethod
    def build(cls, setup: Setup) -> Self:
        hits = new_row(fewest=np.int64, most=np.int64)
        return cls(*queue_parts(setup, queues=len(setup.trace)), hits)

    def on_insert(self, slot: int, now: Moment) -> None:
        self.queues.push(0, slot)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        while end > lowest:
            oldest, end = end - 1, self.queues.lowest_consecutive(end - 1, lowest)
            hits = min(self.queues.queue_of(oldest) + 1, len(self.queues.lengths) - 1)
            self.queues.move_range(hits, oldest, end)
            self.hits.most = max(self.hits.most, hits)

    def before_evictions(self) -> None:
        self.scan.restart()
        self.hits.fewest = 0

    def take_victim(self, now: Moment) -> int:
        # A long climb is rare: the victim at its end has paid for it with as many hits.
        while self.hits.fewest <= self.hits.most:
            victim = self.take_oldest(self.hits.fewest)
            if victim >= 0:
                return victim
            self.hits.fewest += 1
        return NONE
