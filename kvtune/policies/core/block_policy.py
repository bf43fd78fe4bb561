"""The base of policies that order single blocks, as their papers do."""

from kvtune.policies.core.interface import Moment, Policy, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.slots import Scan, Slots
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
        """Enter a block. It keeps its `ghost` flag until this returns."""
        raise NotImplementedError

    def on_remove(self, slot: int) -> None:
        """Drop a cached block from the order."""
        raise NotImplementedError

    def before_evictions(self) -> None:
        """Get ready for a round of `take_victim`, during which no pin changes."""

    def take_victim(self, now: Moment) -> int:
        """Drop an unpinned slot from the order and return it, or return a negative number.

        Setting the slot's `ghost` flag keeps it until `Slots.forget`.
        """
        raise NotImplementedError

    def match(self, spans: Spans, cached: Spans) -> None:
        for span in spans.rows[: spans.size.spans]:
            start = int(span.lo)
            for block in range(span.lo, span.hi):
                slot = self.slots.find(block)
                if slot < 0 or not self.slots.rows[slot].cached:
                    cached.add_part(span, start, block)
                    start = block + 1
            cached.add_part(span, start, int(span.hi))

    def acquire(self, spans: Spans, now: Moment) -> int:
        missing = 0
        for span in spans.rows[: spans.size.spans][::-1]:
            for block in range(span.hi - 1, span.lo - 1, -1):
                slot = self.slots.claim(block, span.run)
                self.slots.rows[slot].pins += 1
                if not self.slots.rows[slot].cached:
                    missing += 1
                    self.on_miss(slot)
        return missing

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        self.before_evictions()
        while blocks > 0:
            victim = self.take_victim(now)
            if victim < 0:
                return
            self.drop(victim, evicted)
            blocks -= 1

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        for span in spans.rows[: spans.size.spans][::-1]:
            for block in range(span.hi - 1, span.lo - 1, -1):
                slot = self.slots.find(block)
                row = self.slots.rows[slot]
                if row.cached:
                    self.on_hit(slot, now)
                else:
                    self.on_insert(slot, now)
                    row.cached, row.ghost = True, False
                    admitted.add_upward(span.run, block, block + 1, span.depth + block - span.lo)

    def release(self, spans: Spans, now: Moment) -> None:
        for span in spans.rows[: spans.size.spans]:
            for block in range(span.lo, span.hi):
                slot = self.slots.find(block)
                self.slots.rows[slot].pins -= 1
                self.slots.free_if_unused(slot)

    def remove(self, spans: Spans, removed: Spans) -> None:
        for span in spans.rows[: spans.size.spans]:
            for block in range(span.hi - 1, span.lo - 1, -1):
                slot = self.slots.find(block)
                if slot >= 0 and self.slots.rows[slot].cached and not self.slots.rows[slot].pins:
                    self.on_remove(slot)
                    self.drop(slot, removed)

    def drop(self, slot: int, dropped: Spans) -> None:
        block = self.slots.block_in(slot)
        dropped.add_upward(self.slots.rows[slot].run, block, block + 1, self.slots.depth_of(slot))
        self.slots.rows[slot].cached = False
        self.slots.free_if_unused(slot)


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

    def make_ghost(self, ghosts: int, slot: int) -> None:
        """Remember an unlinked victim in the queue `ghosts`."""
        self.queues.push(ghosts, slot)
        self.slots.rows[slot].ghost = True

    def is_listed_ghost(self, slot: int) -> bool:
        return bool(self.slots.rows[slot].ghost and self.queues.queue_of(slot) != _CLAIMED)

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
    return slots, Queues.of(len(slots.rows), queues), Scan.of(queues)
