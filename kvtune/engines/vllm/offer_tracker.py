"""The table behind vLLM's `store_threshold`: how often each block has been offered for storing."""

from dataclasses import replace
from typing import Self

import numpy as np

from kvtune.engines.vllm.rules import VLLM_BLOCK_TOKENS
from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import NONE, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.traces.tree import Int32s

_TRACKED = 0


class OfferTracker(RunPolicy):
    """An LRU cache of counts. Unlike in the cache that it guards, a prompt's head is its oldest."""

    queues: Queues
    offers: Int32s  # by extent
    threshold: int
    capacity_blocks: int
    state: Row

    @classmethod
    def of(cls, setup: Setup, threshold: int, entries: int) -> Self:
        """An entry is one of vLLM's chunks, or one of the trace's blocks if those are larger."""
        capacity_blocks = entries * max(VLLM_BLOCK_TOKENS // setup.trace.block_tokens, 1)
        extents = Extents.of(replace(setup, capacity_blocks=capacity_blocks))
        rows, state = len(extents.rows), new_row(held_blocks=np.int64)
        offers = new_array(rows, np.int32)
        return cls(extents, Queues.of(rows), offers, threshold, int(capacity_blocks), state)

    def note_offer(self, offered: Spans, passed: Spans) -> None:
        """Count an offer, and report the blocks that have reached the threshold."""
        known_blocks = 0
        for span in offered.rows[: offered.size.spans]:
            known_blocks += self.count_known(span, passed)
        new_blocks = min(offered.size.blocks, self.capacity_blocks) - known_blocks
        self.forget_oldest(self.state.held_blocks + new_blocks - self.capacity_blocks)
        self.state.held_blocks += new_blocks
        for span in offered.rows[: offered.size.spans]:
            new_blocks -= self.enter_unknown(span, new_blocks)

    def count_known(self, span: Row, passed: Spans) -> int:
        known_blocks = 0
        _, extent = self.extents.seek(span)
        while self.extents.starts_before(extent, span.hi):
            extent = self.clip(extent, span)
            row = self.extents.rows[extent]
            self.queues.move(_TRACKED, extent)
            self.offers[extent] = min(self.offers[extent] + 1, self.threshold)
            if self.offers[extent] == self.threshold:
                passed.add_part(row, row.lo, row.hi)
            known_blocks += row.hi - row.lo
            extent = int(row.deeper)
        return known_blocks

    def enter_unknown(self, span: Row, most_blocks: int) -> int:
        extents, block, entered = self.extents, int(span.lo), 0
        above, extent = extents.seek(span)
        while block < span.hi and entered < most_blocks:
            if not extents.starts_before(extent, block + 1):
                gap_end = span.hi if extent == NONE else min(span.hi, extents.rows[extent].lo)
                end = min(gap_end, block + most_blocks - entered)
                extent = extents.create(span, block, end, above, extent)
                self.offers[extent] = 1
                self.queues.push(_TRACKED, extent)
                entered += end - block
            row = extents.rows[extent]
            block, above, extent = int(row.hi), extent, int(row.deeper)
        return entered

    def forget_oldest(self, blocks: int) -> None:
        while blocks > 0:
            extent = self.queues.oldest(_TRACKED)
            row = self.extents.rows[extent]
            forgotten = min(blocks, row.hi - row.lo)
            row.lo, row.depth = row.lo + forgotten, row.depth + forgotten
            if row.lo == row.hi:
                self.queues.unlink(extent)
                self.extents.delete(extent)
            self.state.held_blocks -= forgotten
            blocks -= forgotten

    def on_cut(self, extent: int, rest: int) -> None:
        self.offers[rest] = self.offers[extent]
        self.queues.insert_before(_TRACKED, rest, int(self.queues.links[extent].newer))
