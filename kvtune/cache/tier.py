"""One tier of a hierarchy: a cache, its link, and what last moved in and out of it."""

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
    link: Row  # to the top tier: the time a block takes, when it is next free, and its busy time
    served: Spans  # the request's hits here
    offered: Spans
    admitted: Spans
    evicted: Spans
    promoted: Spans  # left for a tier above
    truncated: Spans  # left as the tail of a request that is too large
    scratch: Spans
    head: Spans  # what the request may hit of `offered`

    @classmethod
    def of(cls, cache: Cache, is_exclusive: bool, rules: BlockRules, most_spans: int) -> Self:
        link = new_row(block_s=np.float64, free_s=np.float64, busy_s=np.float64)
        lists: list[Any] = [Spans.with_room(most_spans) for _ in range(8)]
        return cls(cache, is_exclusive, rules, link, *lists)

    def clear_moves(self) -> None:
        self.offered.clear()
        self.admitted.clear()
        self.evicted.clear()
        self.promoted.clear()
        self.truncated.clear()

    def limit_hit(self, tokens: int) -> None:
        """Cut `served` to what the engine can use for a prompt of `tokens`."""
        if self.served.size.spans:
            last = self.served.rows[self.served.size.spans - 1]
            end = min(last.depth + last.hi - last.lo, tokens // self.rules.block_tokens)
            self.served.keep_above(self.rules.hit_end(end, tokens))

    def take_offer(self, prompt: Spans) -> None:
        """Set `offered` to the part of a prompt that the engine shows this tier."""
        start = 0
        if self.rules.skips_served_head and self.served.size.spans:
            start = self.served.rows[0].depth
        self.offered.add_slice(prompt, start, self.rules.whole_chunks(prompt.size.blocks))

    def store(self, offered: Spans, now: Moment, tokens: int, spare_blocks: int) -> None:
        """Use the blocks `offered`, or as many leading ones as the cache can hold."""
        cache, rules = self.cache, self.rules
        if offered.size.blocks > cache.capacity_blocks:
            self.scratch.clear()
            self.scratch.add_slice(offered, cache.capacity_blocks, offered.size.blocks)
            cache.remove(self.scratch, self.truncated)
            self.scratch.clear()
            self.scratch.add_slice(offered, 0, cache.capacity_blocks)
            offered = self.scratch
        blocks = offered.size.blocks
        recomputed = blocks - rules.hit_end(blocks, tokens) if rules.runs_requests else 0
        if recomputed:
            _hold_head(self, offered, recomputed, now)
        self.pin(offered, spare_blocks, now)
        if recomputed:
            cache.release(self.head, now)
        cache.release(offered, now)

    def pin(self, spans: Spans, anonymous_blocks: int, now: Moment) -> None:
        """Cache and pin `spans`, beside the slots of blocks that nobody can find yet."""
        self.cache.make_room(self.cache.acquire(spans, now) + anonymous_blocks, now, self.evicted)
        self.cache.admit(spans, now, self.admitted)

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
