"""The ghost lists of vLLM's ARC: blocks that were evicted lately, by the list that they left."""

from dataclasses import replace
from typing import Self

import numpy as np

from kvtune.native.structs import Row, new_row
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import NONE, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.traces.tree import Int64s

RECENT, FREQUENT = range(2)


class Ghosts(RunPolicy):
    """Two LRU lists of ranges, and the size that hits on them suggest for the recent list."""

    queues: Queues
    blocks: Int64s  # by list
    capacity_blocks: int
    state: Row

    @classmethod
    def of(cls, setup: Setup) -> Self:
        extents = Extents.of(replace(setup, capacity_blocks=2 * setup.capacity_blocks))
        queues, state = Queues.of(len(extents.rows), 2), new_row(recent_target=np.float64)
        return cls(extents, queues, np.zeros(2, np.int64), setup.capacity_blocks, state)

    def remember(self, ghosts: int, victim: Row, blocks: int) -> None:
        """Enter the deepest `blocks` of the cached range `victim`."""
        above, below = self.extents.seek(victim)
        self.blocks[ghosts] += blocks
        if below != NONE and below == self.queues.newest(ghosts):
            row = self.extents.rows[below]
            if row.lo == victim.hi:  # a range that goes bit by bit stays one ghost
                row.lo, row.depth = row.lo - blocks, row.depth - blocks
                return
        ghost = self.extents.create(victim, victim.hi - blocks, int(victim.hi), above, below)
        self.queues.push(ghosts, ghost)

    def learn_from(self, missed: Row) -> None:
        """Move the target for each ghost in `missed`, deepest first, and refresh those ghosts."""
        deepest, (_, ghost) = NONE, self.extents.seek(missed)
        while self.extents.starts_before(ghost, missed.hi):
            deepest = self.clip(ghost, missed)
            ghost = int(self.extents.rows[deepest].deeper)
        while deepest != NONE and self.extents.rows[deepest].hi > missed.lo:
            row, ghosts = self.extents.rows[deepest], self.queues.queue_of(deepest)
            self.move_target(ghosts, row.hi - row.lo)
            self.queues.move(ghosts, deepest)
            deepest = int(row.shallower)

    def move_target(self, ghosts: int, hits: int) -> None:
        step = max(self.blocks[1 - ghosts] / self.blocks[ghosts], 1.0)
        target = self.state.recent_target
        for _ in range(hits):  # a product would round differently, and the target is floored
            target += step if ghosts == RECENT else -step
        self.state.recent_target = min(max(target, 0.0), self.capacity_blocks)

    def forget(self, inserted: Row) -> None:
        _, ghost = self.extents.seek(inserted)
        while self.extents.starts_before(ghost, inserted.hi):
            ghost = self.clip(ghost, inserted)
            row = self.extents.rows[ghost]
            deeper = int(row.deeper)
            self.shorten(ghost, row.hi - row.lo)
            ghost = deeper

    def forget_excess(self) -> None:
        for ghosts in range(2):
            while self.blocks[ghosts] > self.capacity_blocks:
                self.shorten(self.queues.oldest(ghosts), self.blocks[ghosts] - self.capacity_blocks)

    def shorten(self, ghost: int, most_blocks: int) -> None:
        row = self.extents.rows[ghost]
        blocks = min(most_blocks, row.hi - row.lo)
        self.blocks[self.queues.queue_of(ghost)] -= blocks
        row.hi -= blocks
        if row.hi == row.lo:
            self.queues.unlink(ghost)
            self.extents.delete(ghost)

    def on_cut(self, extent: int, rest: int) -> None:
        self.queues.insert_before(self.queues.queue_of(extent), rest, extent)
