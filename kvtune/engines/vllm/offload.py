"""vLLM's LRU for offloaded chunks, and the `store_threshold` filter that its policies share.

A request loads its leading cached blocks and offers the rest for storing. Departure: a head that
HBM served and this tier also holds counts as loaded, though vLLM would offer it.
"""

from typing import Annotated

from msgspec import Meta

from kvtune.engines.vllm.offer_tracker import OfferTracker
from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import Moment, Policy, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.spans import Spans

TRACKER_ENTRIES = 64_000

Threshold = Annotated[int, Meta(ge=0, le=10**9)]
Entries = Annotated[int, Meta(ge=1, le=10**9)]


class OffloadLru(Lru):
    tracker: OfferTracker
    offered: Spans  # of the latest request
    passed: Spans  # of those, the blocks that may be stored

    @staticmethod
    def build_variant(  # type: ignore[override]
        setup: Setup, store_threshold: Threshold = 0, max_tracker_size: Entries = TRACKER_ENTRIES
    ) -> Policy:
        if store_threshold < 2:
            return Lru.build(setup)  # shares the compiled code of `lru`
        return OffloadLru(*offload_parts(setup, 1, store_threshold, max_tracker_size))

    def acquire(self, spans: Spans, now: Moment) -> int:
        self.set_offered(spans)
        self.pin(spans)
        return self.filter_wanted()

    def set_offered(self, spans: Spans) -> None:
        self.offered.clear()
        self.offered.add_slice(spans, self.leading_blocks(spans), spans.size.blocks)

    def leading_blocks(self, spans: Spans) -> int:
        """Return how many blocks of `spans` come before the first miss."""
        blocks = 0
        for span in spans.rows[: spans.size.spans]:
            end, (_, extent) = int(span.lo), self.extents.seek(span)
            while end < span.hi:
                if not (self.extents.starts_before(extent, end + 1) and self.is_cached(extent)):
                    return int(blocks + end - span.lo)
                row = self.extents.rows[extent]
                end, extent = int(row.hi), int(row.deeper)
            blocks += span.hi - span.lo
        return blocks

    def is_cached(self, extent: int) -> bool:
        return bool(self.extents.rows[extent].cached)

    def filter_wanted(self) -> int:
        """Count the pinned offer, want only what passes the threshold, and return its blocks."""
        extents, passed = self.extents, self.passed
        passed.clear()
        self.tracker.note_offer(self.offered, passed)
        extents.totals.wanted = wanted_blocks = 0
        for span in passed.rows[: passed.size.spans]:
            _, extent = extents.seek(span)
            while extents.starts_before(extent, span.hi):
                if not self.is_cached(extent):
                    extent = self.clip(extent, span)
                    extents.wanted[extents.totals.wanted] = extent
                    extents.totals.wanted += 1
                    wanted_blocks += extents.rows[extent].hi - extents.rows[extent].lo
                extent = int(extents.rows[extent].deeper)
        return wanted_blocks


def offload_parts(
    setup: Setup, queues: int, store_threshold: int, max_tracker_size: int
) -> tuple[Extents, Queues, OfferTracker, Spans, Spans]:
    """Return the fields that an OffloadLru starts with."""
    extents, tracker = Extents.of(setup), OfferTracker.of(setup, store_threshold, max_tracker_size)
    offered, passed = (Spans.with_room(setup.most_cached_blocks + 1) for _ in range(2))
    return extents, Queues.of(len(extents.rows), queues), tracker, offered, passed
