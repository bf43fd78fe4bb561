"""Counts the distinct blocks that overlapping requests hold."""

from typing import Self

import numpy as np

from kvtune.native.structs import Struct
from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace


class PinnedBlocks(Struct):
    """A cache that drops every block as soon as it loses its last pin."""

    cache: Cache
    scratch: Spans

    @classmethod
    def of(cls, trace: Trace, most_blocks: int) -> Self:
        policy = Lru.build(Setup(trace, most_blocks, prefix_cost=np.zeros(1)))
        return cls(Cache.of(policy, most_blocks), Spans.with_room(trace.longest_blocks))

    def total(self) -> int:
        return int(self.cache.blocks.held)

    def count_of(self, spans: Spans) -> int:
        """How many of `spans` are pinned. It leaves those in `scratch`."""
        self.scratch.clear()
        self.cache.match(spans, self.scratch)
        return int(self.scratch.size.blocks)

    def add(self, spans: Spans) -> int:
        """Return how many weren't pinned before."""
        self.scratch.clear()
        self.cache.acquire(spans, Moment(0, 0.0))
        self.cache.admit(spans, Moment(0, 0.0), self.scratch)
        return int(self.scratch.size.blocks)

    def take_back(self, spans: Spans) -> None:
        self.scratch.clear()
        self.cache.release(spans, Moment(0, 0.0))
        self.cache.make_room(self.cache.capacity_blocks, Moment(0, 0.0), self.scratch)
