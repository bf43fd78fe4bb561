"""Segmented LRU (Karedla, Love and Wherry, IEEE Computer 1994): a hit moves a block up a segment.

Departures, both as in libCacheSim: there are four equal segments where the paper has two, and a
new block enters the lowest segment that has room, so that the whole cache fills.
"""

from typing import Annotated, Self

from msgspec import Meta

from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup


class Slru(QueuePolicy):
    """Queue n is segment n. The lowest also holds what equal shares leave over."""

    segments: int
    segment_blocks: int

    @classmethod
    def build(cls, setup: Setup, segments: Annotated[int, Meta(ge=1, le=64)] = 4) -> Self:
        return cls(*queue_parts(setup, segments), segments, setup.capacity_blocks // segments)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        while end > lowest:
            oldest, end = end - 1, self.queues.lowest_consecutive(end - 1, lowest)
            segment = min(self.queues.queue_of(oldest) + 1, self.segments - 1)
            self.queues.move_range(segment, oldest, end)
            self.demote_excess(segment)

    def demote_excess(self, segment: int) -> None:
        """Move the overflow down, into the room that the promoted blocks have just left."""
        queues = self.queues
        while segment and queues.lengths[segment] > self.segment_blocks:
            oldest, excess = queues.oldest(segment), queues.lengths[segment] - self.segment_blocks
            newest = queues.lowest_consecutive(oldest, max(oldest + 1 - excess, 0))
            queues.move_range(segment - 1, oldest, newest)

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        for segment in range(self.segments):
            blocks = min(end - lowest, self.segment_blocks - self.queues.lengths[segment])
            if blocks > 0:
                self.queues.push_range(segment, end - 1, end - blocks)
                end -= blocks
        if end > lowest:
            self.queues.push_range(0, end - 1, lowest)

    def take_victims(self, blocks: int, now: Moment) -> tuple[int, int]:
        for segment in range(self.segments):
            oldest = self.oldest_unpinned(segment)
            if oldest >= 0:
                return self.take_range(oldest, blocks)
        return NONE, NONE
