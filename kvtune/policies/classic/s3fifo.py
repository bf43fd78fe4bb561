"""S3-FIFO (Yang et al., SOSP 2023): new blocks must earn their place in a small queue.

It knows nothing of prefixes, so it can strand a block whose parent it has evicted.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from kvtune.native.structs import new_array
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup

SMALL, MAIN, GHOSTS = range(3)
MOST_HITS = 3


class S3Fifo(QueuePolicy):
    hits: NDArray[np.uint8]
    main_blocks: int
    ghost_blocks: int
    promote_at: int

    @classmethod
    def build(
        cls,
        setup: Setup,
        small: Annotated[float, Meta(gt=0, lt=1)] = 0.1,
        ghost: Annotated[float, Meta(ge=0, le=8)] = 0.9,
        promote_at: Annotated[int, Meta(ge=1, le=MOST_HITS)] = 2,
    ) -> Self:
        capacity = setup.capacity_blocks
        main_blocks, ghost_blocks = capacity - int(capacity * small), int(capacity * ghost)
        slots, queues, scan = queue_parts(setup, queues=3, ghost_blocks=ghost_blocks + 1)
        hits = new_array(slots.room(), np.uint8)
        return cls(slots, queues, scan, hits, main_blocks, ghost_blocks, promote_at)

    def on_miss(self, slot: int) -> None:
        if self.is_listed_ghost(slot):
            self.claim_ghost(slot)

    def on_hit(self, slot: int, now: Moment) -> None:
        self.hits[slot] = min(self.hits[slot] + 1, MOST_HITS)

    def on_insert(self, slot: int, now: Moment) -> None:
        self.hits[slot] = 0
        self.queues.push(MAIN if self.slots.is_ghost(slot) else SMALL, slot)

    def take_victim(self, now: Moment) -> int:
        while True:
            small, main = self.oldest_unpinned(SMALL), self.oldest_unpinned(MAIN)
            if main >= 0 and (small < 0 or self.queues.lengths[MAIN] > self.main_blocks):
                if not self.hits[main]:
                    self.queues.unlink(main)
                    return main
                self.hits[main] -= 1
                self.queues.move(MAIN, main)
            elif small < 0:
                return NONE
            elif self.hits[small] >= self.promote_at:
                self.hits[small] = 0
                self.queues.move(MAIN, small)
            else:
                self.queues.unlink(small)
                self.make_ghost(GHOSTS, small)
                self.trim_ghosts(GHOSTS, self.ghost_blocks)
                return small
