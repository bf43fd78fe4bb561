"""Adaptive replacement (Megiddo and Modha, FAST 2003), with a real-valued target.

Departures, which only a request of several blocks can show: all its ghost hits move the target
before the first eviction, and the ghost lists are trimmed as its blocks are inserted.
"""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, new_row
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import Moment, Setup

RECENT, FREQUENT, RECENT_GHOSTS, FREQUENT_GHOSTS = range(4)  # the paper's T1, T2, B1 and B2


class Arc(QueuePolicy):
    capacity_blocks: int
    state: Row

    @classmethod
    def build(cls, setup: Setup) -> Self:
        parts = queue_parts(setup, queues=4, ghost_blocks=2 * setup.capacity_blocks)
        state = new_row(recent_target=np.float64, missed_frequent=np.bool_)
        return cls(*parts, setup.capacity_blocks, state)

    def on_miss(self, slot: int) -> None:
        state, lengths = self.state, self.queues.lengths
        state.missed_frequent = False
        if not self.is_listed_ghost(slot):
            return
        if self.queues.queue_of(slot) == RECENT_GHOSTS:
            step = max(lengths[FREQUENT_GHOSTS] / lengths[RECENT_GHOSTS], 1.0)
            state.recent_target = min(state.recent_target + step, self.capacity_blocks)
        else:
            step = max(lengths[RECENT_GHOSTS] / lengths[FREQUENT_GHOSTS], 1.0)
            state.recent_target = max(state.recent_target - step, 0.0)
            state.missed_frequent = True
        self.claim_ghost(slot)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        while end > lowest:
            oldest, end = end - 1, self.queues.lowest_consecutive(end - 1, lowest)
            self.queues.move_range(FREQUENT, oldest, end)

    def on_insert(self, slot: int, now: Moment) -> None:
        if self.slots.is_ghost(slot):
            self.queues.push(FREQUENT, slot)
            return
        lengths, capacity = self.queues.lengths, self.capacity_blocks
        self.queues.push(RECENT, slot)
        self.trim_ghosts(RECENT_GHOSTS, capacity - lengths[RECENT])
        others = lengths[RECENT] + lengths[FREQUENT] + lengths[RECENT_GHOSTS]
        self.trim_ghosts(FREQUENT_GHOSTS, 2 * capacity - others)

    def take_victim(self, now: Moment) -> int:
        recent, target = self.queues.lengths[RECENT], self.state.recent_target
        over_target = recent > target or (recent == target and self.state.missed_frequent)
        victim = self.take_oldest(RECENT if over_target else FREQUENT)
        if victim < 0:
            victim = self.take_oldest(FREQUENT if over_target else RECENT)
        if victim >= 0:
            was_recent = self.queues.queue_of(victim) == RECENT
            self.make_ghost(RECENT_GHOSTS if was_recent else FREQUENT_GHOSTS, victim)
        return victim
