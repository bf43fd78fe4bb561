"""Random replacement (Belady, IBM Systems Journal 1966): the baseline that knows nothing.

Departure: the draw is among the unpinned blocks only.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.block_policy import BlockPolicy
from kvtune.policies.core.chance import Chance
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.slots import Slots
from kvtune.traces.tree import Int32s


class Random(BlockPolicy):
    members: Int32s  # the cached slots, those found pinned in this round first
    place: Int32s  # by slot
    counts: Row
    chance: Chance

    @classmethod
    def build(cls, setup: Setup, seed: Annotated[int, Meta(ge=0)] = 0) -> Self:
        slots = Slots.of(setup)
        members, place = (new_array(slots.room(), np.int32) for _ in range(2))
        counts = new_row(members=np.int64, pinned=np.int64)
        return cls(slots, members, place, counts, Chance.of(seed))

    def on_insert(self, slot: int, now: Moment) -> None:
        self.put(slot, self.counts.members)
        self.counts.members += 1

    def on_remove(self, slot: int) -> None:
        self.counts.members -= 1
        self.put(self.members[self.counts.members], self.place[slot])

    def before_evictions(self) -> None:
        self.counts.pinned = 0

    def take_victim(self, now: Moment) -> int:
        counts = self.counts
        while counts.pinned < counts.members:
            drawn = counts.pinned + self.chance.below(counts.members - counts.pinned)
            slot = int(self.members[drawn])
            if not self.slots.is_pinned(slot):
                self.on_remove(slot)
                return slot
            self.put(self.members[counts.pinned], drawn)
            self.put(slot, counts.pinned)
            counts.pinned += 1
        return NONE

    def put(self, slot: int, place: int) -> None:
        self.members[place], self.place[slot] = slot, place
