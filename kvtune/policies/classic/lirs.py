"""LIRS (Jiang and Zhang, SIGMETRICS 2002): keep the blocks whose reuse distance is short.

A block of low inter-reference recency (LIR) is safe. The others (HIR) get a small share of the
cache, and one becomes LIR if it returns before the stalest LIR block does. The paper's stack is
kept as stamps: it holds whatever was used after that stalest block, so it needs no pruning.

Departures: there are at most as many ghosts as the cache holds blocks, where the paper's stack has
no bound. A request that needs more room than the HIR blocks give takes it from the stalest LIR
blocks, and any HIR block that is hit may then fill their place.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import Moment, Setup

LIR, HIR, GHOSTS = range(3)


class Lirs(QueuePolicy):
    last_use: NDArray[np.int64]  # by slot, in block accesses
    lir_blocks: int
    ghost_blocks: int
    state: Row

    @classmethod
    def build(cls, setup: Setup, hir: Annotated[float, Meta(gt=0, lt=1)] = 0.01) -> Self:
        capacity = setup.capacity_blocks
        slots, queues, scan = queue_parts(setup, queues=3, ghost_blocks=capacity + 1)
        last_use = new_array(slots.room(), np.int64)
        lir_blocks = capacity - max(int(capacity * hir), 1)
        state = new_row(accesses=np.int64, has_evicted=np.bool_)
        return cls(slots, queues, scan, last_use, lir_blocks, capacity, state)

    def on_miss(self, slot: int) -> None:
        if self.is_listed_ghost(slot):
            self.claim_ghost(slot)
            if not self.is_in_stack(slot):
                self.slots.forget(slot)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        queues = self.queues
        while end > lowest:
            oldest = end - 1
            if queues.queue_of(oldest) == LIR:
                end = queues.lowest_consecutive(oldest, lowest)
                queues.move_range(LIR, oldest, end)
                self.stamp(end, oldest + 1)
            else:
                end = oldest
                queues.unlink(oldest)
                self.enter(oldest, self.is_in_stack(oldest) or self.has_lir_room())

    def on_insert(self, slot: int, now: Moment) -> None:
        is_warming_up = not self.state.has_evicted and self.has_lir_room()
        self.enter(slot, is_warming_up or self.slots.is_ghost(slot))

    def take_victim(self, now: Moment) -> int:
        self.state.has_evicted = True
        victim = self.take_oldest(HIR)
        if victim < 0:
            return self.take_oldest(LIR)
        if self.is_in_stack(victim):
            self.make_ghost(GHOSTS, victim)
            self.trim_ghosts(GHOSTS, self.ghost_blocks)
        return victim

    def enter(self, slot: int, as_lir: bool) -> None:
        """Put an unlinked block on top of the stack."""
        self.stamp(slot, slot + 1)
        self.queues.push(LIR if as_lir else HIR, slot)
        if self.queues.lengths[LIR] > self.lir_blocks:
            self.queues.move(HIR, self.queues.oldest(LIR))

    def stamp(self, lowest: int, end: int) -> None:
        self.state.accesses += end - lowest
        stamps, latest = self.last_use[lowest:end], self.state.accesses
        for offset in range(len(stamps)):
            stamps[offset] = latest - offset

    def is_in_stack(self, slot: int) -> bool:
        stalest = self.queues.oldest(LIR)
        return bool(stalest < 0 or self.last_use[slot] > self.last_use[stalest])

    def has_lir_room(self) -> bool:
        return bool(self.queues.lengths[LIR] < self.lir_blocks)
