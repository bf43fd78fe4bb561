"""One tier of a hierarchy: a cache, and what moved in and out of it for the last request."""

from typing import Any, Self

import numpy as np

from kvtune.cache.block_rules import BlockRules
from kvtune.native.jit import helper
from kvtune.native.structs import Row, Struct, new_row
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans


class Tier(Struct):
    cache: Cache
    is_exclusive: bool
    rules: BlockRules
    served: Spans  # the request's hits here
    offered: Spans
    admitted: Spans
    evicted: Spans
    removed: Spans  # left for another tier without being evicted
    scratch: Spans
    head: Spans  # what the request may hit of `offered`
    load: Row  # for the next `store`: blocks that others' outputs take, and whether its pins stay

    @classmethod
    def of(cls, cache: Cache, is_exclusive: bool, rules: BlockRules, most_spans: int) -> Self:
        lists = [Spans.with_room(most_spans) for _ in range(7)]
        fields: tuple[Any, ...] = (*lists, new_row(output_blocks=np.int64, stays=np.bool_))
        return cls(cache, is_exclusive, rules, *fields)

    def clear_moves(self) -> None:
        self.offered.clear()
        self.admitted.clear()
        self.evicted.clear()
        self.removed.clear()

    def limit_hit(self, tokens: int) -> None:
        """Cut `served` to what the engine can use for a prompt of `tokens`."""
        if self.served.size.spans:
            last = self.served.rows[self.served.size.spans - 1]
            self.served.keep_above(self.rules.hit_end(last.depth + last.hi - last.lo, tokens))

    def take_offer(self, prompt: Spans) -> None:
        """Set `offered` to the part of a prompt that the engine shows this tier."""
        start = 0
        if self.rules.skips_served_head and self.served.size.spans:
            start = self.served.rows[0].depth
        self.offered.add_slice(prompt, start, self.rules.whole_chunks(prompt.size.blocks))

    def store(self, offered: Spans, now: Moment, tokens: int) -> None:
        """Use the blocks `offered`, or as many leading ones as the cache can hold."""
        cache, rules = self.cache, self.rules
        if offered.size.blocks > cache.capacity_blocks:
            self.scratch.clear()
            self.scratch.add_slice(offered, cache.capacity_blocks, offered.size.blocks)
            cache.remove(self.scratch, self.removed)
            self.scratch.clear()
            self.scratch.add_slice(offered, 0, cache.capacity_blocks)
            offered = self.scratch
        blocks = offered.size.blocks
        recomputed = blocks - rules.hit_end(blocks, tokens) if rules.runs_requests else 0
        if recomputed:
            _hold_head(self, offered, recomputed, now)
        anonymous = rules.partial_slots(tokens) + self.load.output_blocks
        cache.make_room(cache.acquire(offered, now) + anonymous, now, self.evicted)
        cache.admit(offered, now, self.admitted)
        if recomputed:
            cache.release(self.head, now)
        if not self.load.stays:
            cache.release(offered, now)

    def pass_down(self, offered: Spans, below: Spans) -> None:
        """List what an exclusive tier below gets: what this one didn't take, then its victims."""
        self.scratch.clear()
        self.cache.match(offered, self.scratch)
        below.add_difference(offered, self.scratch)
        below.add_reversed(self.evicted)


@helper
def _hold_head(tier: Tier, offered: Spans, recomputed: int, now: Moment) -> None:
    """Make room for a tail that is computed again. Its cached copy is no hit, so it may go."""
    tier.head.clear()
    tier.head.add_slice(offered, 0, offered.size.blocks - recomputed)
    tier.cache.make_room(tier.cache.acquire(tier.head, now) + recomputed, now, tier.evicted)
