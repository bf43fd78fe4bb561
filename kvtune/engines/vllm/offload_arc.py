"""vLLM's ARC for offloaded chunks, which is not the textbook's.

New blocks always enter the recent list, even after a ghost hit, and only a request that finds them
cached makes them frequent. vLLM unpins what a request has loaded before it stores the rest, so
that store can evict the request's own leading hits. Here they are pinned only from `admit` on.
"""

from typing import Self

import numpy as np

from kvtune.engines.vllm.ghosts import FREQUENT, RECENT, Ghosts
from kvtune.engines.vllm.offload import (
    TRACKER_ENTRIES,
    Entries,
    OffloadLru,
    Threshold,
    offload_parts,
)
from kvtune.native.jit import helper
from kvtune.native.structs import Row, Table, new_array, new_row, new_table
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.traces.tree import Int32s

_admit = helper(RunPolicy.admit)
_divide = helper(RunPolicy.divide)
_trim = helper(RunPolicy.trim)


class OffloadArc(OffloadLru):
    ghosts: Ghosts
    marks: Table  # by extent
    loaded: Spans  # the latest request's leading hits, until they are pinned
    loaded_recent: Int32s  # their idle extents in the recent list, head first
    state: Row

    @classmethod
    def build(
        cls,
        setup: Setup,
        store_threshold: Threshold = 0,
        max_tracker_size: Entries = TRACKER_ENTRIES,
    ) -> Self:
        parts = offload_parts(setup, 2, store_threshold, max_tracker_size)
        rows = len(parts[0].rows)
        marks = new_table(rows, queue=np.int32, loaded_in_round=np.int64)
        loaded = Spans.with_room(setup.most_cached_blocks + 1)
        state = new_row(recent_blocks=np.int64, round=np.int64)
        return cls(*parts, Ghosts.of(setup), marks, loaded, new_array(rows, np.int32), state)

    def acquire(self, spans: Spans, now: Moment) -> int:
        self.pin_loaded()
        self.set_offered(spans)
        self.loaded.add_slice(spans, 0, spans.size.blocks - self.offered.size.blocks)
        wanted_blocks = self.pin(self.offered)
        if self.tracker.threshold > 1:
            wanted_blocks = self.filter_wanted()
        for extent in self.extents.wanted[: self.extents.totals.wanted][::-1]:
            self.ghosts.learn_from(self.extents.rows[extent])
        return wanted_blocks

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        state, queues = self.state, self.queues
        own_extents, is_draining = self.list_loaded_recent(), False
        while blocks > 0 and queues.lengths[RECENT] + queues.lengths[FREQUENT]:
            source, due_blocks = self.next_source(blocks)
            victim = queues.oldest(source)
            if source == RECENT and own_extents:
                # Once its turn comes, a running request gives up its blocks tail first.
                is_draining |= self.marks[victim].loaded_in_round == state.round
                victim = int(self.loaded_recent[own_extents - 1]) if is_draining else victim
            row = self.extents.rows[victim]
            if source == RECENT and own_extents and is_draining and due_blocks >= row.hi - row.lo:
                own_extents -= 1
            self.ghosts.remember(source, row, min(due_blocks, row.hi - row.lo))
            blocks -= self.trim(victim, due_blocks, evicted)
        self.ghosts.forget_excess()

    def next_source(self, blocks: int) -> tuple[int, int]:
        """Return the list to evict from, and how many of `blocks` may go before choosing again."""
        excess = self.state.recent_blocks - int(self.ghosts.state.recent_target) + 1
        if not self.queues.lengths[FREQUENT]:
            return RECENT, blocks
        if excess > 0 and self.queues.lengths[RECENT]:
            return RECENT, min(blocks, excess)
        return FREQUENT, blocks

    def list_loaded_recent(self) -> int:
        """Fill `loaded_recent` for a new round of eviction, and return its length."""
        extents, listed = self.extents, 0
        self.state.round += 1
        for span in self.loaded.rows[: self.loaded.size.spans]:
            _, extent = extents.seek(span)
            while extents.starts_before(extent, span.hi):
                if self.marks[extent].queue == RECENT and not extents.rows[extent].pins:
                    extent = self.clip(extent, span)
                    self.marks[extent].loaded_in_round = self.state.round
                    self.loaded_recent[listed] = extent
                    listed += 1
                extent = int(extents.rows[extent].deeper)
        return listed

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        self.promote(self.offered)
        for extent in self.extents.wanted[: self.extents.totals.wanted]:
            row = self.extents.rows[extent]
            self.marks[extent].queue = RECENT
            self.state.recent_blocks += row.hi - row.lo
            self.ghosts.forget(row)
        _admit(self, spans, now, admitted)
        self.pin_loaded()

    def pin_loaded(self) -> None:
        self.pin(self.loaded)
        self.promote(self.loaded)
        self.loaded.clear()

    def promote(self, pinned: Spans) -> None:
        """Make frequent what is cached of `pinned`."""
        for span in pinned.rows[: pinned.size.spans]:
            _, extent = self.extents.seek(span)
            while self.extents.starts_before(extent, span.hi):
                row, mark = self.extents.rows[extent], self.marks[extent]
                if row.cached and mark.queue == RECENT:
                    mark.queue = FREQUENT
                    self.state.recent_blocks -= row.hi - row.lo
                extent = int(row.deeper)

    def on_idle(self, extent: int, now: Moment) -> None:
        self.queues.push(int(self.marks[extent].queue), extent)

    def on_cut(self, extent: int, rest: int) -> None:
        self.queues.insert_before(self.queues.queue_of(extent), rest, extent)

    def divide(self, extent: int, block: int) -> int:
        rest = _divide(self, extent, block)
        self.marks[rest].queue = self.marks[extent].queue
        return rest

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        freed_blocks = _trim(self, extent, blocks, dropped)
        if self.marks[extent].queue == RECENT:
            self.state.recent_blocks -= freed_blocks
        return freed_blocks
