"""Look-up, storing and the moves between tiers, for every driver. One cache is one tier."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.cache.moves import MoveLog, Reason
from kvtune.cache.tier import Tier
from kvtune.native.pointers import StructList, item_at
from kvtune.native.structs import Struct
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.traces.tree import Floats, Int32s, Int64s, Tree


class Ledger(Struct):
    """What each request got."""

    hit_blocks: NDArray[np.int32]  # by tier and request
    written_blocks: NDArray[np.int32]  # by tier and request
    waited_blocks: NDArray[np.int32]  # of those, demotions that had to make room for the request
    saved_cost: Floats
    holes: Int32s  # stretches of misses with a hit after them

    @classmethod
    def of(cls, tiers: int, requests: int) -> Self:
        hits, written, waited = np.zeros((3, tiers, requests), np.int32)
        return cls(hits, written, waited, np.zeros(requests), np.zeros(requests, np.int32))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(self)


class Hierarchy(Struct):
    """One replica's tiers. The replicas of a fleet share a ledger and a log."""

    tiers: StructList[Tier]
    tree: Tree
    last_run: Int32s
    input_tokens: Int64s
    prefix_cost: Floats
    stops_at_first_miss: bool
    prompt: Spans
    missing: Spans  # of the latest look-up
    ledger: Ledger
    log: MoveLog

    def let_time_pass(self, now: Moment) -> None:
        """Show each tier a new request. What expires in one moves to an exclusive tier below."""
        for level in range(self.tiers.length()):
            tier = item_at(self.tiers, level)
            tier.clear_moves()
            if tier.is_exclusive:
                tier.offered.add_reversed(item_at(self.tiers, level - 1).evicted)
                if tier.offered.size.blocks:
                    tier.store(tier.offered, now, 0)
                    self.book_moves(level, now)
            tier.scratch.clear()
            tier.cache.advance(now, tier.scratch)
            self.log.add(level, Reason.EXPIRED, tier.scratch, now)
            tier.evicted.add_slice(tier.scratch, 0, tier.scratch.size.blocks)

    def look_up(self, request: int, tokens: int) -> int:
        """Search the tiers in order for a request's first `tokens`, each for what is still missing.

        It sets `prompt`, `missing` and each tier's `served`, and returns the blocks found.
        """
        self.prompt.set_to_path(self.tree, self.last_run[request])
        wanted, found_blocks, last = self.prompt, 0, self.tiers.length() - 1
        for level in range(last + 1):
            tier = item_at(self.tiers, level)
            tier.served.clear()
            tier.cache.match(wanted, tier.served)
            if self.stops_at_first_miss:
                tier.served.keep_unbroken(found_blocks)
            tier.limit_hit(tokens)
            found_blocks += tier.served.size.blocks
            rest = self.missing if level == last else tier.scratch
            rest.clear()
            rest.add_difference(wanted, tier.served)
            wanted = rest
        return found_blocks

    def store_from(self, first_level: int, offered: Spans, now: Moment) -> None:
        """Give `prompt` to each write-through tier, and pass leftovers to exclusive ones.

        `offered` is what the tier above `first_level` has just been given.
        """
        top = 0  # the tiers from here down to the current one never share a block
        for level in range(first_level, self.tiers.length()):
            tier = item_at(self.tiers, level)
            tier.clear_moves()
            if tier.is_exclusive:
                for above in range(top, level):
                    tier.cache.remove(item_at(self.tiers, above).admitted, tier.promoted)
                item_at(self.tiers, level - 1).pass_down(offered, tier.offered)
                offered = tier.offered
            elif tier.rules.is_plain:
                top, offered = level, self.prompt
            else:
                tier.take_offer(self.prompt)
                top, offered = level, tier.offered
            tier.store(offered, now, self.input_tokens[now.request])
            self.book_moves(level, now)
            if tier.is_exclusive:
                displaced = item_at(self.tiers, level - 1).evicted.size.blocks
                waited = min(displaced, tier.admitted.size.blocks)
                self.ledger.waited_blocks[level, now.request] += waited

    def book_hits(self, request: int) -> None:
        """Enter the latest look-up as what `request` got."""
        for level in range(self.tiers.length()):
            self.ledger.hit_blocks[level, request] = item_at(self.tiers, level).served.size.blocks
        cost, saved, holes, miss_end = self.prefix_cost, 0.0, 0, 0
        for span in self.missing.rows[: self.missing.size.spans]:
            if span.depth > miss_end:
                saved += cost[span.depth] - cost[miss_end]
                holes += miss_end > 0
            miss_end = span.depth + span.hi - span.lo
        prompt_end = self.prompt.size.blocks
        self.ledger.saved_cost[request] = saved + (cost[prompt_end] - cost[miss_end])
        self.ledger.holes[request] = holes + (0 < miss_end < prompt_end)

    def book_moves(self, level: int, now: Moment) -> None:
        tier = item_at(self.tiers, level)
        self.ledger.written_blocks[level, now.request] += tier.admitted.size.blocks
        if not len(self.log.rows):
            return
        self.log.add(level, Reason.PROMOTED, tier.promoted, now)
        self.log.add(level, Reason.TRUNCATED, tier.truncated, now)
        self.log.add(level, Reason.EVICTED, tier.evicted, now)
        came_as = Reason.DEMOTED if tier.is_exclusive else Reason.STORED
        self.log.add(level, came_as, tier.admitted, now)
