"""Least recently used, by the time of release, as vLLM orders its free blocks."""

from typing import Self

from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.run_policy import RunPolicy

IDLE = 0


class Lru(RunPolicy):
    queues: Queues

    @classmethod
    def build(cls, setup: Setup) -> Self:
        extents = Extents.of(setup)
        return cls(extents, Queues.of(len(extents.rows)))

    def on_idle(self, extent: int, now: Moment) -> None:
        self.queues.push(IDLE, extent)

    def on_withdraw(self, extent: int) -> None:
        self.queues.unlink(extent)

    def on_cut(self, extent: int, rest: int) -> None:
        self.queues.insert_before(IDLE, rest, extent)

    def pick_victim(self, now: Moment) -> int:
        return self.queues.oldest(IDLE)
