"""The LRU of an LMCache server, which evicts in bulk once it is nearly full.

Departure: a store that finds the tier full between two checks brings the next sweep forward. The
server would drop that store, but a trace's bursts are often just coarse timestamps.
"""

import math
from fractions import Fraction
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.jit import helper
from kvtune.native.structs import Row, new_row
from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans

Share = Annotated[float, Meta(gt=0, le=1)]

_admit = helper(RunPolicy.admit)
_evict = helper(RunPolicy.evict)
_trim = helper(RunPolicy.trim)


class LmcacheLru(Lru):
    """An LRU that frees a share of what it holds at a time, and is checked once a second."""

    watermark_blocks: int
    eviction_ratio: float
    state: Row

    @classmethod
    def build(cls, setup: Setup, watermark: Share = 0.8, eviction_ratio: Share = 0.2) -> Self:
        extents = Extents.of(setup)
        watermark_blocks = math.ceil(Fraction(str(watermark)) * setup.capacity_blocks)
        state = new_row(held_blocks=np.int64, checked_s=np.int64)
        queues = Queues.of(len(extents.rows))
        return cls(extents, queues, watermark_blocks, float(eviction_ratio), state)

    def sweep_blocks(self) -> int:
        """Return the blocks that one sweep frees."""
        return max(int(self.state.held_blocks * self.eviction_ratio), 1)

    def advance(self, now: Moment, evicted: Spans) -> None:
        state = self.state
        checks, state.checked_s = int(now.time_s) - state.checked_s, int(now.time_s)
        for _ in range(checks):
            held_blocks = state.held_blocks
            if held_blocks >= self.watermark_blocks:
                _evict(self, self.sweep_blocks(), now, evicted)
            if state.held_blocks == held_blocks:
                return

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        _evict(self, max(blocks, self.sweep_blocks()), now, evicted)

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        reported_blocks = admitted.size.blocks
        _admit(self, spans, now, admitted)
        self.state.held_blocks += admitted.size.blocks - reported_blocks

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        freed_blocks = _trim(self, extent, blocks, dropped)
        self.state.held_blocks -= freed_blocks
        return freed_blocks
