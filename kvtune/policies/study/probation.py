"""Quick demotion: S3-FIFO's small queue and ghosts (Yang et al., SOSP 2023) before any order.

A new block waits in a FIFO queue. At its end, it moves to the main cache if it was hit, and is
otherwise evicted and remembered. A remembered block that returns goes straight to the main cache.
One hit is enough here, where `s3fifo` asks for two: the target is prompts that never return.
"""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.block_policy import queue_parts
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans
from kvtune.policies.study.idle_policy import IdlePolicy, idle_parts
from kvtune.traces.tree import Int64s

Share = Annotated[float, Meta(ge=0, lt=1)]

PROBATION, GHOSTS = range(2)
IN_MAIN, NOT_YET_HIT, HIT_ON_PROBATION = range(3)


class Probation(IdlePolicy):
    """A subclass orders the idle blocks of the main cache: all of them, if probation is off."""

    stage: NDArray[np.uint8]
    used_at: Int64s  # in block accesses; for blocks on probation
    main: Row
    has_probation: bool
    main_blocks: int  # its share of the capacity, and the number of ghosts

    def enter_main(self, slot: int, used_at: int) -> None:
        """Add an idle block to the order."""
        raise NotImplementedError

    def leave_main(self, slot: int) -> None:
        """Drop a block from the order: it has been pinned, removed or evicted."""
        raise NotImplementedError

    def evict_from_main(self, blocks: int, evicted: Spans) -> None:
        """Call `evict_slot` on one victim's blocks, if there is a victim. `blocks` are lacking."""
        raise NotImplementedError

    def on_miss(self, slot: int) -> None:
        if self.has_probation and self.is_listed_ghost(slot):
            self.claim_ghost(slot)

    def on_insert(self, slot: int, now: Moment) -> None:
        if self.has_probation and not self.slots.is_ghost(slot):
            self.stage[slot] = NOT_YET_HIT
            self.queues.push(PROBATION, slot)
        else:
            self.stage[slot] = IN_MAIN
            self.main.held += 1

    def on_hit(self, slot: int, now: Moment) -> None:
        if self.stage[slot] == NOT_YET_HIT:
            self.stage[slot] = HIT_ON_PROBATION

    def on_idle(self, slot: int) -> None:
        if self.stage[slot] == IN_MAIN:
            self.enter_main(slot, self.clock.accesses)
        else:
            self.used_at[slot] = self.clock.accesses

    def on_pin(self, slot: int) -> None:
        if self.stage[slot] == IN_MAIN:
            self.leave_main(slot)

    def on_leave(self, slot: int) -> None:
        if self.stage[slot] == IN_MAIN:
            self.leave_main(slot)
            self.main.held -= 1
        else:
            self.queues.unlink(slot)

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        self.before_evictions()
        goal = evicted.size.blocks + blocks
        while evicted.size.blocks < goal:
            oldest, so_far = self.oldest_unpinned(PROBATION), evicted.size.blocks
            if oldest < 0 or self.main.held > self.main_blocks:
                self.evict_from_main(goal - so_far, evicted)
            if evicted.size.blocks == so_far:
                if oldest < 0:
                    return
                self.end_probation(oldest, evicted)

    def evict_slot(self, slot: int, evicted: Spans) -> None:
        self.leave_main(slot)
        self.main.held -= 1
        self.drop(slot, slot + 1, evicted)

    def end_probation(self, slot: int, evicted: Spans) -> None:
        self.queues.unlink(slot)
        if self.stage[slot] == HIT_ON_PROBATION:
            self.stage[slot] = IN_MAIN
            self.main.held += 1
            self.enter_main(slot, self.used_at[slot])
        else:
            self.make_ghost(GHOSTS, slot)
            self.drop(slot, slot + 1, evicted)
            self.trim_ghosts(GHOSTS, self.main_blocks)


def probation_parts(setup: Setup, share: float) -> tuple[int, tuple[Any, ...]]:
    """Return the length for an array of per-slot state, and the fields of a Probation."""
    main_blocks = setup.capacity_blocks - int(setup.capacity_blocks * share)
    slots, queues, scan = queue_parts(setup, 2, ghost_blocks=main_blocks + 1 if share else 0)
    room = slots.room()
    own = (new_array(room, np.uint8), new_array(room, np.int64), new_row(held=np.int64))
    return room, (slots, queues, scan, *idle_parts(slots), *own, share > 0, main_blocks)
