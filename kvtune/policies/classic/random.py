"""Random replacement (Belady, IBM Systems Journal 1966): the baseline that knows nothing.

Departure: the draw is among the unpinned blocks only.
"""

from typing import Annotated, Self

from msgspec import Meta

from kvtune.policies.classic.sample_set import SampleSet
from kvtune.policies.core.block_policy import BlockPolicy
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.slots import Slots


class Random(BlockPolicy):
    sample_set: SampleSet

    @classmethod
    def build(cls, setup: Setup, seed: Annotated[int, Meta(ge=0)] = 0) -> Self:
        slots = Slots.of(setup)
        return cls(slots, SampleSet.of(slots.room(), seed))

    def on_insert(self, slot: int, now: Moment) -> None:
        self.sample_set.add(slot)

    def on_remove(self, slot: int) -> None:
        self.sample_set.discard(slot)

    def before_evictions(self) -> None:
        self.sample_set.restart()

    def take_victim(self, now: Moment) -> int:
        victim = self.sample_set.draw_unpinned(self.slots)
        if victim >= 0:
            self.sample_set.discard(victim)
        return victim
