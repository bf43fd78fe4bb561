"""One tier of a hierarchy: a cache, and what moved in and out of it for the last request."""

from typing import Self

from kvtune.native.structs import Struct
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans


class Tier(Struct):
    cache: Cache
    is_exclusive: bool
    served: Spans  # the request's hits here
    offered: Spans
    admitted: Spans
    evicted: Spans
    removed: Spans  # left for another tier without being evicted
    scratch: Spans

    @classmethod
    def of(cls, cache: Cache, is_exclusive: bool, most_spans: int) -> Self:
        lists = [Spans.with_room(most_spans) for _ in range(6)]
        return cls(cache, is_exclusive, *lists)

    def clear_moves(self) -> None:
        self.offered.clear()
        self.admitted.clear()
        self.evicted.clear()
        self.removed.clear()

    def store(self, offered: Spans, now: Moment) -> None:
        """Use the blocks `offered`, or as many leading ones as the cache can hold."""
        cache = self.cache
        if offered.size.blocks > cache.capacity_blocks:
            self.scratch.clear()
            self.scratch.add_slice(offered, cache.capacity_blocks, offered.size.blocks)
            cache.remove(self.scratch, self.removed)
            self.scratch.clear()
            self.scratch.add_slice(offered, 0, cache.capacity_blocks)
            offered = self.scratch
        cache.make_room(cache.acquire(offered, now), now, self.evicted)
        cache.admit(offered, now, self.admitted)
        cache.release(offered, now)

    def pass_down(self, offered: Spans, below: Spans) -> None:
        """List what an exclusive tier below gets: what this one didn't take, then its victims."""
        self.scratch.clear()
        self.cache.match(offered, self.scratch)
        below.add_difference(offered, self.scratch)
        below.add_reversed(self.evicted)
