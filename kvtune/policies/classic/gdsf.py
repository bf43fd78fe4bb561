"""Greedy-Dual-Size-Frequency (Cherkasova, HP Labs report HPL-98-69, 1998).

A use sets a block's priority to its uses so far plus a floor, which is the priority of the latest
victim. The lowest goes first, then the least recent. Departures: all blocks have the same size and
cost, every block is admitted, and the floor never falls to that of a victim that was long pinned.
"""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.traces.tree import Int32s

OVERDUE = 0  # blocks that were pinned when their turn came


class Gdsf(QueuePolicy):
    """Priorities are whole numbers at most `most_uses` above the floor, so they need no heap.

    Each has a queue in a ring that follows OVERDUE.
    """

    uses: Int32s
    most_uses: int  # one less than a power of two
    priorities: Row

    @classmethod
    def build(cls, setup: Setup) -> Self:
        ring_queues = 1 << max(len(setup.trace), 1).bit_length()
        slots, queues, scan = queue_parts(setup, queues=1 + ring_queues)
        priorities = new_row(floor=np.int64, highest=np.int64)
        uses = new_array(slots.room(), np.int32)
        return cls(slots, queues, scan, uses, ring_queues - 1, priorities)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        while end > lowest:
            oldest, end = end - 1, self.lowest_alike(end - 1, lowest)
            uses = min(self.uses[oldest] + 1, self.most_uses)
            self.uses[end : oldest + 1] = uses
            self.queues.move_range(self.rank(uses), oldest, end)

    def lowest_alike(self, slot: int, lowest: int) -> int:
        """Follow consecutive slots down for as long as they have had equally many uses."""
        links, uses = self.queues.links, self.uses[slot]
        while slot > lowest and links[slot].newer == slot - 1 and self.uses[slot - 1] == uses:
            slot -= 1
        return slot

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        self.uses[lowest:end] = 1
        self.queues.push_range(self.rank(1), end - 1, lowest)

    def rank(self, uses: int) -> int:
        """Return the queue for a block that has just been used, and note that it is in use."""
        priority = self.priorities.floor + uses
        self.priorities.highest = max(self.priorities.highest, priority)
        return self.queue_for(priority)

    def queue_for(self, priority: int) -> int:
        return 1 + (priority & self.most_uses)

    def take_victims(self, blocks: int, now: Moment) -> tuple[int, int]:
        overdue = self.oldest_unpinned(OVERDUE)
        return self.take_range(overdue if overdue >= 0 else self.raise_floor(), blocks)

    def raise_floor(self) -> int:
        """Raise the floor to the lowest unpinned block of the ring, and return that block."""
        priorities = self.priorities
        while True:
            slot = self.queues.oldest(self.queue_for(priorities.floor))
            if slot >= 0 and not self.slots.is_pinned(slot):
                return slot
            if slot >= 0:
                self.queues.move(OVERDUE, slot)
            elif priorities.floor < priorities.highest:
                priorities.floor += 1
            else:
                return NONE
