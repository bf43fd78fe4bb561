"""The base of policies that order single blocks, as their papers do."""

from kvtune.native.bits import bits_between, highest_stretch, lowest_stretch
from kvtune.native.structs import Row
from kvtune.policies.core.interface import NONE, Moment, Policy, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.slots import (
    PAGE_BITS,
    Scan,
    Slots,
    bit_of,
    bits_within,
    pages_downward,
    pages_upward,
    slots_downward,
)
from kvtune.policies.core.spans import Spans

_CLAIMED = -1


class BlockPolicy(Policy):
    """Keeps slots and their pins. A subclass orders the cached ones.

    The hooks of one request run in three batches: its misses, the evictions that make room, then
    its hits and insertions, deepest first. For a request of one block that is the textbook order.
    """

    slots: Slots

    def on_miss(self, slot: int) -> None:
        """Note a request for a block that isn't cached, but may be a ghost."""

    def on_hit(self, slot: int, now: Moment) -> None:
        """Note a request for a cached block."""

    def on_insert(self, slot: int, now: Moment) -> None:
        """Enter a block. A ghost stays one until this returns."""
        raise NotImplementedError

    def on_remove(self, slot: int) -> None:
        """Drop a cached block from the order."""
        raise NotImplementedError

    def before_evictions(self) -> None:
        """Get ready for a round of `take_victim`, during which no pin changes."""

    def take_victim(self, now: Moment) -> int:
        """Drop an unpinned slot from the order and return it, or return a negative number.

        The victim may count as cached until the round ends. `Slots.remember` makes it a ghost.
        """
        raise NotImplementedError

    def match(self, spans: Spans, cached: Spans) -> None:
        for span in spans.rows[: spans.size.spans]:
            start = int(span.lo)
            for page_start in pages_upward(span):
                page, missing = self.slots.find_page(page_start), bits_within(span, page_start)
                if page != NONE:
                    missing &= ~self.slots.pages[page].cached
                while missing:
                    lo, hi = lowest_stretch(missing)
                    cached.add_part(span, start, page_start + lo)
                    start, missing = page_start + hi, missing - bits_between(lo, hi)
            cached.add_part(span, start, int(span.hi))

    def acquire(self, spans: Spans, now: Moment) -> int:
        slots, missing_blocks = self.slots, 0
        for span in spans.rows[: spans.size.spans][::-1]:
            for page_start in pages_downward(span):
                page, bits = slots.claim_page(page_start), bits_within(span, page_start)
                slots.pin(page, bits)
                missing = bits & ~slots.pages[page].cached
                while missing:
                    lo, hi = highest_stretch(missing)
                    missing_blocks, missing = (
                        missing_blocks + hi - lo,
                        missing - bits_between(lo, hi),
                    )
                    for slot in slots_downward(page, lo, hi):
                        slots.run[slot] = span.run
                        self.on_miss(slot)
        return missing_blocks

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        self.before_evictions()
        lowest = end = 0  # the latest victims; they are dropped together, being neighbours
        while blocks > 0:
            first, last = self.take_victims(blocks, now)
            if first < 0:
                break
            if first + 1 != lowest or not self.slots.goes_on_after(first):
                self.drop(lowest, end, evicted)
                end = first + 1
            lowest, blocks = last, blocks - (first - last + 1)
        self.drop(lowest, end, evicted)

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        for span in spans.rows[: spans.size.spans][::-1]:
            for page_start in pages_downward(span):
                page, bits = self.slots.find_page(page_start), bits_within(span, page_start)
                while bits:
                    hits = bits & self.slots.pages[page].cached
                    is_hit = hits > bits - hits
                    lo, hi = highest_stretch(hits if is_hit else bits - hits)
                    bits -= bits_between(lo, hi)
                    if is_hit:
                        self.on_hits(page << PAGE_BITS | lo, (page << PAGE_BITS) + hi, now)
                    else:
                        self.insert(page, lo, hi, now)
                        depth = span.depth + page_start + lo - span.lo
                        admitted.add_upward(span.run, page_start + lo, page_start + hi, depth)

    def release(self, spans: Spans, now: Moment) -> None:
        for span in spans.rows[: spans.size.spans]:
            for page_start in pages_upward(span):
                self.slots.unpin(self.slots.find_page(page_start), bits_within(span, page_start))

    def remove(self, spans: Spans, removed: Spans) -> None:
        # Spans that join up go as one, from the top, or the order would show where runs end.
        rows, start = spans.rows[: spans.size.spans], 0
        for stop in range(1, len(rows) + 1):
            if stop == len(rows) or rows[stop].lo != rows[stop - 1].hi:
                for span in rows[start:stop][::-1]:
                    self.remove_span(span, removed)
                start = stop

    def remove_span(self, span: Row, removed: Spans) -> None:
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
                    self.on_remove(slot)
                self.drop(page << PAGE_BITS | lo, (page << PAGE_BITS) + hi, removed)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        """Note hits on the slots [lowest, end). Override this where they can be taken together."""
        for slot in range(end - 1, lowest - 1, -1):
            self.on_hit(slot, now)

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        """Enter the slots [lowest, end). Override this where they can be taken together."""
        for slot in range(end - 1, lowest - 1, -1):
            self.on_insert(slot, now)

    def take_victims(self, blocks: int, now: Moment) -> tuple[int, int]:
        """Take up to `blocks` victims in falling slots, and return the first and the last.

        An override must stay within `Slots.lowest_droppable`, and pick as it would one by one.
        """
        victim = self.take_victim(now)
        return victim, victim

    def insert(self, page: int, lo: int, hi: int, now: Moment) -> None:
        self.on_inserts(page << PAGE_BITS | lo, (page << PAGE_BITS) + hi, now)
        row = self.slots.pages[page]
        row.cached |= bits_between(lo, hi)
        row.ghosts &= ~bits_between(lo, hi)

    def drop(self, lowest: int, end: int, dropped: Spans) -> None:
        """Uncache and report the slots [lowest, end), which lie in one page and one run."""
        slots, page, blocks = self.slots, lowest >> PAGE_BITS, end - lowest
        if blocks:
            block = slots.block_in(lowest)
            dropped.add_upward(slots.run[lowest], block, block + blocks, slots.depth_of(lowest))
            slots.pages[page].cached -= bit_of(lowest) * bits_between(0, blocks)
            slots.free_if_unused(page)


class QueuePolicy(BlockPolicy):
    """A block-level policy that keeps every cached block in one of some queues."""

    queues: Queues
    scan: Scan

    def on_remove(self, slot: int) -> None:
        self.queues.unlink(slot)

    def before_evictions(self) -> None:
        self.scan.restart()

    def oldest_unpinned(self, queue: int) -> int:
        return self.scan.oldest_unpinned(self.queues, queue, self.slots)

    def take_oldest(self, queue: int) -> int:
        """Unlink and return the oldest unpinned slot of `queue`, or return a negative number."""
        slot = self.oldest_unpinned(queue)
        if slot >= 0:
            self.queues.unlink(slot)
        return slot

    def droppable_range(self, oldest: int, blocks: int) -> int:
        """Return the last of up to `blocks` consecutive victims from the unpinned `oldest`."""
        return self.queues.lowest_consecutive(oldest, self.slots.lowest_droppable(oldest, blocks))

    def take_range(self, oldest: int, blocks: int) -> tuple[int, int]:
        """Unlink a `droppable_range` for `take_victims`. A negative `oldest` means no victim."""
        if oldest < 0:
            return NONE, NONE
        newest = self.droppable_range(oldest, blocks)
        self.queues.unlink_range(oldest, newest)
        return oldest, newest

    def make_ghost(self, ghosts: int, slot: int) -> None:
        """Remember an unlinked victim in the queue `ghosts`."""
        self.queues.push(ghosts, slot)
        self.slots.remember(slot)

    def is_listed_ghost(self, slot: int) -> bool:
        return bool(self.slots.is_ghost(slot) and self.queues.queue_of(slot) != _CLAIMED)

    def claim_ghost(self, slot: int) -> None:
        """Unlink a ghost that is wanted again, so that trimming spares it until its insertion."""
        self.queues.unlink(slot)
        self.queues.links[slot].queue = _CLAIMED

    def trim_ghosts(self, ghosts: int, length: int) -> None:
        while self.queues.lengths[ghosts] > max(length, 0):
            slot = self.queues.oldest(ghosts)
            self.queues.unlink(slot)
            self.slots.forget(slot)


def queue_parts(setup: Setup, queues: int, ghost_blocks: int = 0) -> tuple[Slots, Queues, Scan]:
    """Return the fields that a QueuePolicy starts with."""
    slots = Slots.of(setup, ghost_blocks)
    return slots, Queues.of(slots.room(), queues), Scan.of(queues)
