"""The cached slots of a policy that samples them."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE
from kvtune.policies.core.rng import Rng
from kvtune.policies.core.slots import Slots
from kvtune.traces.tree import Int32s


class SampleSet(Struct):
    """Draws unpinned slots evenly, meeting each pinned one at most once per round of eviction."""

    members: Int32s  # those found pinned in this round come first
    place: Int32s  # by slot
    leaving: Heap
    counts: Row
    rng: Rng

    @classmethod
    def of(cls, room: int, seed: int) -> Self:
        members, place = (new_array(room, np.int32) for _ in range(2))
        counts = new_row(members=np.int64, pinned=np.int64)
        return cls(members, place, Heap.of(room), counts, Rng.of(seed))

    def add(self, slot: int) -> None:
        self.discard_leaving()
        self.put(slot, self.counts.members)
        self.counts.members += 1

    def discard(self, slot: int) -> None:
        self.counts.members -= 1
        self.put(self.members[self.counts.members], self.place[slot])

    def discard_later(self, slot: int, block: int) -> None:
        """Discard in block order, where the caller's order would let run boundaries steer draws."""
        self.leaving.insert(slot, 0.0, block)

    def discard_leaving(self) -> None:
        while self.leaving.size.entries:
            slot = self.leaving.lowest()
            self.leaving.withdraw(slot)
            self.discard(slot)

    def restart(self) -> None:
        self.discard_leaving()
        self.counts.pinned = 0

    def draw_unpinned(self, slots: Slots) -> int:
        """Return a slot, which stays a member, or a negative number."""
        counts = self.counts
        while counts.pinned < counts.members:
            drawn = counts.pinned + self.rng.below(counts.members - counts.pinned)
            slot = int(self.members[drawn])
            if not slots.is_pinned(slot):
                return slot
            self.put(self.members[counts.pinned], drawn)
            self.put(slot, counts.pinned)
            counts.pinned += 1
        return NONE

    def put(self, slot: int, place: int) -> None:
        self.members[place], self.place[slot] = slot, place
