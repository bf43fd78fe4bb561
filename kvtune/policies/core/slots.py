"""The blocks that a block-level policy tracks, in memory that follows the cache's capacity."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, Table, new_row, new_table
from kvtune.policies.core.interface import NONE, Setup
from kvtune.policies.core.pool import Pool
from kvtune.policies.core.queues import Queues
from kvtune.traces.tree import Int32s, Tree

_PAGE_BITS = 4
_PAGE_BLOCKS = 1 << _PAGE_BITS
_OFFSET_MASK = _PAGE_BLOCKS - 1


class Slots(Struct):
    """Gives each block that is cached, pinned or remembered a slot: an index for policy state.

    Slots come in pages of consecutive blocks, like virtual memory. A lookup needs no hashing, a
    prompt's slots lie side by side, and an untracked block costs a quarter of a byte.
    """

    rows: Table
    pages: Table
    page_of: Int32s  # by block >> _PAGE_BITS
    pool: Pool
    tree: Tree

    @classmethod
    def of(cls, setup: Setup, ghost_blocks: int = 0) -> Self:
        all_pages = (setup.trace.unique_blocks >> _PAGE_BITS) + 1
        pages = min(all_pages, setup.most_tracked_blocks(ghost_blocks) + 1)
        return cls(
            new_table(
                pages * _PAGE_BLOCKS, run=np.int32, pins=np.int32, cached=np.bool_, ghost=np.bool_
            ),
            new_table(pages, first_block=np.int32, used_slots=np.int32),
            np.full(all_pages, NONE, np.int32),
            Pool.of(pages),
            setup.trace.tree,
        )

    def find(self, block: int) -> int:
        """Return the slot of `block`, which may be unused, or a negative number."""
        return int(self.page_of[block >> _PAGE_BITS]) << _PAGE_BITS | block & _OFFSET_MASK

    def claim(self, block: int, run: int) -> int:
        """Return a slot for `block`, which the caller is about to pin."""
        if self.page_of[block >> _PAGE_BITS] == NONE:
            page = self.pool.take()
            self.page_of[block >> _PAGE_BITS] = page
            self.pages[page].first_block = block & ~_OFFSET_MASK
        slot = self.find(block)
        if not self.is_used(slot):
            self.rows[slot].run = run
            self.pages[slot >> _PAGE_BITS].used_slots += 1
        return slot

    def is_used(self, slot: int) -> bool:
        row = self.rows[slot]
        return bool(row.cached or row.ghost or row.pins > 0)

    def free_if_unused(self, slot: int) -> None:
        if not self.is_used(slot):
            page = self.pages[slot >> _PAGE_BITS]
            page.used_slots -= 1
            if not page.used_slots:
                self.page_of[page.first_block >> _PAGE_BITS] = NONE
                self.pool.give_back(slot >> _PAGE_BITS)

    def forget(self, slot: int) -> None:
        """Stop remembering a ghost: a block that the policy kept track of after evicting it."""
        self.rows[slot].ghost = False
        self.free_if_unused(slot)

    def block_in(self, slot: int) -> int:
        return int(self.pages[slot >> _PAGE_BITS].first_block) | slot & _OFFSET_MASK

    def depth_of(self, slot: int) -> int:
        run = self.rows[slot].run
        return int(self.tree.depth[run] + self.block_in(slot) - self.tree.first_block[run])


class Scan(Struct):
    """Finds victims in queues of slots, passing each pinned slot once per round of eviction."""

    cursors: Table
    clock: Row

    @classmethod
    def of(cls, queues: int) -> Self:
        scan = cls(new_table(queues, passed=np.int32, epoch=np.int64), new_row(epoch=np.int64))
        scan.restart()
        return scan

    def restart(self) -> None:
        self.clock.epoch += 1

    def oldest_unpinned(self, queues: Queues, queue: int, slots: Slots) -> int:
        """Return a slot or a negative number. Pinned slots must stay put during a round."""
        cursor = self.cursors[queue]
        if cursor.epoch != self.clock.epoch:
            cursor.passed, cursor.epoch = -1 - queue, self.clock.epoch
        slot = int(queues.links[cursor.passed].newer)
        while slot >= 0 and slots.rows[slot].pins:
            cursor.passed = slot
            slot = int(queues.links[slot].newer)
        return slot
