"""W-TinyLFU (Einziger, Friedman and Manes, ACM Transactions on Storage 2017).

New blocks enter a small LRU window. One that leaves it stays in the main cache, a segmented LRU,
only if it was used more often than the block that it would displace.

Departures: the sketch has no doorkeeper, and it ages between requests. A request's new blocks are
all cached, so the window grows when they don't fit it, and shrinks as its blocks are admitted.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.structs import Row, new_row
from kvtune.policies.classic.sketch import Sketch
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans

WINDOW, PROBATION, PROTECTED = range(3)
PROTECTED_SHARE = 0.8  # of the main cache
SAMPLE_CAPACITIES = 10


class WTinyLfu(QueuePolicy):
    sketch: Sketch
    window_blocks: int
    main_blocks: int
    protected_blocks: int
    state: Row

    @classmethod
    def build(cls, setup: Setup, window: Annotated[float, Meta(gt=0, lt=1)] = 0.01) -> Self:
        capacity = setup.capacity_blocks
        window_blocks = max(int(capacity * window), 1)
        main_blocks = capacity - window_blocks
        sizes = (window_blocks, main_blocks, int(main_blocks * PROTECTED_SHARE))
        sketch = Sketch.of(setup.most_cached_blocks, SAMPLE_CAPACITIES * setup.most_cached_blocks)
        return cls(*queue_parts(setup, queues=3), sketch, *sizes, new_row(has_evicted=np.bool_))

    def advance(self, now: Moment, evicted: Spans) -> None:
        self.sketch.age_if_due()

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        queues = self.queues
        self.sketch.add(self.slots.block_in(lowest), end - lowest)
        while end > lowest:
            oldest, end = end - 1, queues.lowest_consecutive(end - 1, lowest)
            is_in_window = queues.queue_of(oldest) == WINDOW
            queues.move_range(WINDOW if is_in_window else PROTECTED, oldest, end)
            while queues.lengths[PROTECTED] > self.protected_blocks:
                queues.move(PROBATION, queues.oldest(PROTECTED))

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        queues = self.queues
        self.sketch.add(self.slots.block_in(lowest), end - lowest)
        queues.push_range(WINDOW, end - 1, lowest)
        if not self.state.has_evicted:
            overflow_blocks = queues.lengths[WINDOW] - self.window_blocks
            for _ in range(min(overflow_blocks, self.main_room_blocks())):
                queues.move(PROBATION, queues.oldest(WINDOW))

    def take_victim(self, now: Moment) -> int:
        self.state.has_evicted = True
        while True:
            candidate, incumbent = self.oldest_unpinned(WINDOW), self.oldest_of_main()
            if candidate < 0 or incumbent < 0:
                return self.take(max(candidate, incumbent))
            if self.uses_of(candidate) <= self.uses_of(incumbent):
                return self.take(candidate)
            self.queues.move(PROBATION, candidate)
            if self.main_room_blocks() < 0:
                return self.take(incumbent)

    def take(self, slot: int) -> int:
        if slot >= 0:
            self.queues.unlink(slot)
        return slot

    def oldest_of_main(self) -> int:
        slot = self.oldest_unpinned(PROBATION)
        return slot if slot >= 0 else self.oldest_unpinned(PROTECTED)

    def main_room_blocks(self) -> int:
        lengths = self.queues.lengths
        return int(self.main_blocks - lengths[PROBATION] - lengths[PROTECTED])

    def uses_of(self, slot: int) -> int:
        return self.sketch.uses_of(self.slots.block_in(slot))
