"""The base of block-level policies that order only idle blocks: cached and unpinned."""

import numpy as np

from kvtune.native.bits import bits_between, highest_stretch
from kvtune.native.structs import Row, new_row
from kvtune.policies.core.block_policy import BlockPolicy, QueuePolicy
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE, Moment
from kvtune.policies.core.slots import Slots, bits_within, pages_downward, slots_downward
from kvtune.policies.core.spans import Spans


class IdlePolicy(QueuePolicy):
    """Its hooks run in an order that doesn't depend on where runs end, so neither do samples."""

    removals: Heap
    clock: Row

    # Kernels have no `super()`.
    acquire_slots = BlockPolicy.acquire
    release_slots = BlockPolicy.release
    remove_slots = BlockPolicy.remove

    def on_idle(self, slot: int) -> None:
        """Note that a cached block has lost its last pin. Deeper ones come first."""
        raise NotImplementedError

    def on_pin(self, slot: int) -> None:
        """Note that an idle block is about to be pinned."""
        raise NotImplementedError

    def on_leave(self, slot: int) -> None:
        """Note that an idle block was removed, which is no eviction."""
        raise NotImplementedError

    def after_release(self) -> None:
        """Note that a use is over."""

    def acquire(self, spans: Spans, now: Moment) -> int:
        self.clock.accesses += spans.size.blocks
        self.visit_idle(spans, False)
        return self.acquire_slots(spans, now)

    def release(self, spans: Spans, now: Moment) -> None:
        self.release_slots(spans, now)
        self.visit_idle(spans, True)
        self.after_release()

    def remove(self, spans: Spans, removed: Spans) -> None:
        self.remove_slots(spans, removed)
        while self.removals.size.entries:
            slot = self.removals.lowest()
            self.removals.withdraw(slot)
            self.on_leave(slot)

    def on_remove(self, slot: int) -> None:
        self.removals.insert(slot, 0.0, -self.slots.block_in(slot))

    def visit_idle(self, spans: Spans, are_released: bool) -> None:
        for span in spans.rows[: spans.size.spans][::-1]:
            for page_start in pages_downward(span):
                page = self.slots.find_page(page_start)
                if page == NONE:
                    continue
                row = self.slots.pages[page]
                idle = bits_within(span, page_start) & row.cached & ~row.pinned
                while idle:
                    lo, hi = highest_stretch(idle)
                    idle -= bits_between(lo, hi)
                    for slot in slots_downward(page, lo, hi):
                        if are_released:
                            self.on_idle(slot)
                        else:
                            self.on_pin(slot)


def idle_parts(slots: Slots) -> tuple[Heap, Row]:
    """Return the fields that an IdlePolicy adds."""
    return Heap.of(slots.room()), new_row(accesses=np.int64)
