"""The blocks that a block-level policy tracks, in memory that follows the cache's capacity."""

from typing import Self

import numpy as np

from kvtune.native.bits import bits_between, highest_bit, lowest_bit
from kvtune.native.jit import helper
from kvtune.native.structs import Row, Struct, Table, new_array, new_row, new_table
from kvtune.policies.core.free_list import FreeList
from kvtune.policies.core.interface import NONE, Setup
from kvtune.policies.core.queues import Queues
from kvtune.traces.tree import Int32s, Tree

PAGE_BITS = 5
PAGE_BLOCKS = 1 << PAGE_BITS
_OFFSET_MASK = PAGE_BLOCKS - 1


@helper
def bit_of(slot: int) -> int:
    return 1 << (slot & _OFFSET_MASK)


@helper
def bits_within(span: Row, page_start: int) -> int:
    """Return the blocks of `span` in the page that starts at the block `page_start`, as a mask."""
    below_hi = (1 << min(span.hi - page_start, PAGE_BLOCKS)) - 1
    return int(below_hi & (-1 << max(span.lo - page_start, 0)))


@helper
def pages_upward(span: Row) -> range:
    """Return the first block of each page that `span` touches, in rising order."""
    return range(span.lo & ~_OFFSET_MASK, span.hi, PAGE_BLOCKS)


@helper
def pages_downward(span: Row) -> range:
    return range((span.hi - 1) & ~_OFFSET_MASK, span.lo - PAGE_BLOCKS, -PAGE_BLOCKS)


@helper
def slots_downward(page: int, lo: int, hi: int) -> range:
    return range((page << PAGE_BITS) + hi - 1, (page << PAGE_BITS) + lo - 1, -1)


class Slots(Struct):
    """Gives each block that is cached, pinned or a ghost a slot: an index for policy state.

    Slots come in pages of consecutive blocks, like virtual memory. A lookup needs no hashing, an
    untracked block costs one bit, and a page's flags are bit masks, handled a page at a time.
    """

    pages: Table
    page_of: Int32s  # by block >> PAGE_BITS
    run: Int32s
    further_pins: Int32s  # beyond the one in the page's mask
    pool: FreeList
    tree: Tree

    @classmethod
    def of(cls, setup: Setup, ghost_blocks: int = 0) -> Self:
        all_pages = (setup.trace.unique_blocks >> PAGE_BITS) + 1
        pages = min(all_pages, setup.most_tracked_blocks(ghost_blocks) + 1)
        masks = dict.fromkeys(("cached", "ghosts", "pinned", "pinned_again"), np.int64)
        run, further_pins = (new_array(pages * PAGE_BLOCKS, np.int32) for _ in range(2))
        page_of = np.full(all_pages, NONE, np.int32)
        table = new_table(pages, first_block=np.int64, **masks)
        return cls(table, page_of, run, further_pins, FreeList.of(pages), setup.trace.tree)

    def room(self) -> int:
        """The length for an array of per-slot state."""
        return len(self.run)

    def is_cached(self, slot: int) -> bool:
        return bool(self.pages[slot >> PAGE_BITS].cached & bit_of(slot))

    def is_pinned(self, slot: int) -> bool:
        return bool(self.pages[slot >> PAGE_BITS].pinned & bit_of(slot))

    def is_ghost(self, slot: int) -> bool:
        return bool(self.pages[slot >> PAGE_BITS].ghosts & bit_of(slot))

    def remember(self, slot: int) -> None:
        """Make a ghost: a block that keeps its slot uncached, until it is forgotten or inserted."""
        self.pages[slot >> PAGE_BITS].ghosts |= bit_of(slot)

    def remember_range(self, lowest: int, end: int) -> None:
        """Make ghosts of the slots [lowest, end), which lie in one page."""
        self.pages[lowest >> PAGE_BITS].ghosts |= bit_of(lowest) * bits_between(0, end - lowest)

    def forget(self, slot: int) -> None:
        self.pages[slot >> PAGE_BITS].ghosts &= ~bit_of(slot)
        self.free_if_unused(slot >> PAGE_BITS)

    def block_in(self, slot: int) -> int:
        return int(self.pages[slot >> PAGE_BITS].first_block) | slot & _OFFSET_MASK

    def depth_of(self, slot: int) -> int:
        run = self.run[slot]
        return int(self.tree.depth[run] + self.block_in(slot) - self.tree.first_block[run])

    def goes_on_after(self, slot: int) -> bool:
        """Whether the next slot, if it is in use, holds the next block of the same run."""
        return bool((slot + 1) & _OFFSET_MASK and self.run[slot] == self.run[slot + 1])

    def lowest_droppable(self, slot: int, blocks: int) -> int:
        """Go down from `slot` by up to `blocks` in all, short of a pin or another page or run."""
        offset = slot & _OFFSET_MASK
        pinned_below = self.pages[slot >> PAGE_BITS].pinned & bits_between(0, offset)
        unpinned_below = offset - 1 - highest_bit(pinned_below)
        run_below = self.block_in(slot) - int(self.tree.first_block[self.run[slot]])
        return slot - min(blocks - 1, unpinned_below, run_below)

    def find_page(self, page_start: int) -> int:
        return int(self.page_of[page_start >> PAGE_BITS])

    def claim_page(self, page_start: int) -> int:
        if self.find_page(page_start) == NONE:
            page = self.pool.take()
            self.page_of[page_start >> PAGE_BITS] = page
            self.pages[page].first_block = page_start
        return self.find_page(page_start)

    def free_if_unused(self, page: int) -> None:
        row = self.pages[page]
        if not row.cached | row.ghosts | row.pinned:
            self.page_of[row.first_block >> PAGE_BITS] = NONE
            self.pool.give_back(page)

    def pin(self, page: int, bits: int) -> None:
        row = self.pages[page]
        again = bits & row.pinned
        row.pinned |= bits
        row.pinned_again |= again
        while again:
            self.further_pins[page << PAGE_BITS | lowest_bit(again)] += 1
            again &= again - 1

    def unpin(self, page: int, bits: int) -> None:
        row = self.pages[page]
        again = bits & row.pinned_again
        row.pinned &= ~bits | again
        while again:
            slot = page << PAGE_BITS | lowest_bit(again)
            self.further_pins[slot] -= 1
            if not self.further_pins[slot]:
                row.pinned_again &= ~bit_of(slot)
            again &= again - 1
        self.free_if_unused(page)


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
        while slot >= 0 and slots.is_pinned(slot):
            cursor.passed = slot
            slot = int(queues.links[slot].newer)
        return slot
