"""2Q in its full version (Johnson and Shasha, VLDB 1994).

New blocks pass through a FIFO, where hits don't count. Only one that is asked for soon after it
has left enters the main LRU queue. Departure: if the queue whose turn it is holds only pinned
blocks, the other gives the victim.
"""

from typing import Annotated, Self

from msgspec import Meta

from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup

SMALL, MAIN, GHOSTS = range(3)  # the paper's A1in, Am and A1out


class TwoQ(QueuePolicy):
    small_blocks: int
    ghost_blocks: int

    @classmethod
    def build(
        cls,
        setup: Setup,
        small: Annotated[float, Meta(gt=0, lt=1)] = 0.25,
        ghost: Annotated[float, Meta(ge=0, le=8)] = 0.5,
    ) -> Self:
        capacity = setup.capacity_blocks
        small_blocks, ghost_blocks = int(capacity * small), int(capacity * ghost)
        parts = queue_parts(setup, queues=3, ghost_blocks=ghost_blocks)
        return cls(*parts, small_blocks, ghost_blocks)

    def on_miss(self, slot: int) -> None:
        if self.is_listed_ghost(slot):
            self.claim_ghost(slot)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        while end > lowest:
            oldest, end = end - 1, self.queues.lowest_consecutive(end - 1, lowest)
            if self.queues.queue_of(oldest) == MAIN:
                self.queues.move_range(MAIN, oldest, end)

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        while end > lowest:
            oldest, end, were_ghosts = end - 1, end - 1, self.slots.is_ghost(end - 1)
            while end > lowest and self.slots.is_ghost(end - 1) == were_ghosts:
                end -= 1
            self.queues.push_range(MAIN if were_ghosts else SMALL, oldest, end)

    def take_victims(self, blocks: int, now: Moment) -> tuple[int, int]:
        excess = self.queues.lengths[SMALL] - self.small_blocks
        small = self.oldest_unpinned(SMALL) if excess > 0 else NONE
        if small >= 0:
            return self.take_small(small, min(blocks, excess))
        main = self.oldest_unpinned(MAIN)
        if main >= 0:
            return self.take_range(main, blocks)
        return self.take_small(self.oldest_unpinned(SMALL), blocks)

    def take_small(self, oldest: int, blocks: int) -> tuple[int, int]:
        if oldest < 0:
            return NONE, NONE
        newest = self.droppable_range(oldest, blocks)
        self.queues.move_range(GHOSTS, oldest, newest)
        self.slots.remember_range(newest, oldest + 1)
        self.trim_ghosts(GHOSTS, self.ghost_blocks)
        return oldest, newest
