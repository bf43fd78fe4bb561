"""First in, first out: a hit changes nothing."""

from typing import Self

from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import Moment, Setup

CACHED = 0


class Fifo(QueuePolicy):
    @classmethod
    def build(cls, setup: Setup) -> Self:
        return cls(*queue_parts(setup, queues=1))

    def on_insert(self, slot: int, now: Moment) -> None:
        self.queues.push(CACHED, slot)

    def take_victim(self, now: Moment) -> int:
        return self.take_oldest(CACHED)
