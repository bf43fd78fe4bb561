"""SIEVE (Zhang et al., NSDI 2024): a hand moves from old blocks to new ones, which stay in place.

It evicts the first block that wasn't hit since it last came by.
Departure: it passes a pinned block without clearing that block's bit.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup

CACHED = 0
MOST_LAPS = 3  # the rest of this one, one that clears every bit, and one to find a victim


class Sieve(QueuePolicy):
    was_hit: NDArray[np.bool_]
    hand: Row  # its slot is negative between laps

    @classmethod
    def build(cls, setup: Setup) -> Self:
        slots, queues, scan = queue_parts(setup, queues=1)
        hand = new_row(slot=np.int64)
        hand.slot = NONE
        return cls(slots, queues, scan, new_array(slots.room(), np.bool_), hand)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        self.was_hit[lowest:end] = True

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        self.was_hit[lowest:end] = False
        self.queues.push_range(CACHED, end - 1, lowest)

    def on_remove(self, slot: int) -> None:
        if self.hand.slot == slot:
            self.hand.slot = self.queues.links[slot].newer
        self.queues.unlink(slot)

    def take_victims(self, blocks: int, now: Moment) -> tuple[int, int]:
        oldest = self.sift()
        if oldest < 0:
            return NONE, NONE
        newest, lowest = oldest, self.droppable_range(oldest, blocks)
        while newest > lowest and not self.was_hit[newest - 1]:
            newest -= 1
        self.hand.slot = self.queues.links[newest].newer
        self.queues.unlink_range(oldest, newest)
        return oldest, newest

    def sift(self) -> int:
        """Return the next victim from the hand on, clearing the bits on the way."""
        slot = int(self.hand.slot)
        for _ in range(MOST_LAPS):
            while slot >= 0:
                if not self.slots.is_pinned(slot):
                    if not self.was_hit[slot]:
                        return slot
                    self.was_hit[slot] = False
                slot = int(self.queues.links[slot].newer)
            slot = self.queues.oldest(CACHED)
        return NONE
