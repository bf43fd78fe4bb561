"""Look-up, storing and the moves between tiers, for every driver. One cache is one tier."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.cache.moves import MoveLog, Reason
from kvtune.cache.tier import Tier
from kvtune.native.pointers import StructList
from kvtune.native.structs import Struct
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.traces.tree import Floats, Int32s, Int64s, Tree


class Ledger(Struct):
    """What each request got."""

    hit_blocks: NDArray[np.int32]  # by tier and request
    written_blocks: NDArray[np.int32]  # by tier and request
    waited_blocks: NDArray[np.int32]  # of those, demotions that had to make room for the request
    extra_loaded_blocks: NDArray[np.int32]  # the size of what came with the hits: a resume point
    saved_cost: Floats
    holes: Int32s  # stretches of misses with a hit after them

    @classmethod
    def of(cls, tiers: int, requests: int) -> Self:
        hits, written, waited, extra = np.zeros((4, tiers, requests), np.int32)
        return cls(hits, written, waited, extra, np.zeros(requests), np.zeros(requests, np.int32))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(self)


class Hierarchy(Struct):
    """One replica's tiers. The replicas of a fleet share a ledger and a log."""

    tiers: StructList[Tier]
    tree: Tree
    last_run: Int32s
    input_tokens: Int64s
    kept_tokens: Int64s  # with the output, if the trace has its blocks
    prefix_cost: Floats
    stops_at_first_miss: bool
    published_level: int  # a tier from here on gets a prompt only once that has been computed
    prompt: Spans
    missing: Spans  # of the latest look-up
    ledger: Ledger
    log: MoveLog

    def let_time_pass(self, now: Moment, is_queued: bool) -> None:
        """Show a new request to the tiers that see it at this stage: queued, or first looked up.

        What expires in one moves to an exclusive tier below.
        """
        for level in range(self.tiers.length()):
            tier = self.tiers.at(level)
            tier.clear_moves()
            if tier.is_exclusive:
                tier.offered.add_reversed(self.tiers.at(level - 1).evicted)
                if tier.offered.size.blocks:
                    tier.store(tier.offered, now, 0, 0)
                    self.book_moves(level, now)
            tier.scratch.clear()
            if tier.rules.sees_queue == is_queued:
                tier.cache.advance(now, tier.scratch)
            self.log.add(level, Reason.EXPIRED, tier.scratch, now)
            tier.evicted.add_slice(tier.scratch, 0, tier.scratch.size.blocks)
            if tier.evicted.size.blocks or tier.offered.size.blocks:
                self.follow_moves(level, tier.offered, now)

    def note_finish(self, output_tokens: int, now: Moment) -> None:
        for level in range(self.tiers.length()):
            self.tiers.at(level).cache.finish(output_tokens, now, self.prompt)

    def look_up(self, request: int, tokens: int) -> int:
        """Search the tiers in order for a request's first `tokens`, each for what is still missing.

        It sets `prompt`, `missing` and each tier's `served`, and returns the blocks found.
        """
        self.prompt.set_to_path(self.tree, self.last_run[request])
        return self.search(0, self.prompt, 0, tokens)

    def search(self, first_level: int, wanted: Spans, found_blocks: int, tokens: int) -> int:
        last = self.tiers.length() - 1
        for level in range(first_level, last + 1):
            tier = self.tiers.at(level)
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
        self.store_between(first_level, self.published_level, offered, now)

    def publish(self, blocks: int, now: Moment) -> None:
        """Give the first `blocks` of a computed prompt to the tier that other replicas read."""
        self.prompt.set_to_path(self.tree, self.last_run[now.request])
        self.prompt.keep_above(blocks)
        self.tiers.at(self.published_level).served.clear()
        self.store_between(self.published_level, self.tiers.length(), self.prompt, now)

    def store_between(self, first_level: int, end_level: int, offered: Spans, now: Moment) -> None:
        top = 0  # the tiers from here down to the current one never share a block
        for level in range(first_level, end_level):
            tier = self.tiers.at(level)
            tier.clear_moves()
            if tier.is_exclusive:
                for above in range(top, level):
                    tier.cache.remove(self.tiers.at(above).admitted, tier.promoted)
                self.tiers.at(level - 1).pass_down(offered, tier.offered)
                offered = tier.offered
            elif tier.rules.is_plain:
                top, offered = level, self.prompt
            else:
                tier.take_offer(self.prompt)
                top, offered = level, tier.offered
            spare_blocks = self.spare_blocks(level, now.request)
            spare_blocks += tier.rules.partial_slots(self.kept_tokens[now.request])
            tier.store(offered, now, self.input_tokens[now.request], spare_blocks)
            self.book_moves(level, now)
            self.follow_moves(level, offered, now)
            if tier.is_exclusive:
                displaced = self.tiers.at(level - 1).evicted.size.blocks
                waited = min(displaced, tier.admitted.size.blocks)
                self.ledger.waited_blocks[level, now.request] += waited

    def book_hits(self, request: int) -> None:
        """Enter the latest look-up as what `request` got."""
        for level in range(self.tiers.length()):
            self.ledger.hit_blocks[level, request] = self.tiers.at(level).served.size.blocks
        cost, saved, holes, miss_end = self.prefix_cost, 0.0, 0, 0
        for span in self.missing.rows[: self.missing.size.spans]:
            if span.depth > miss_end:
                saved += cost[span.depth] - cost[miss_end]
                holes += miss_end > 0
            miss_end = span.depth + span.hi - span.lo
        prompt_end = self.prompt.size.blocks
        self.ledger.saved_cost[request] = saved + (cost[prompt_end] - cost[miss_end])
        self.ledger.holes[request] = holes + (0 < miss_end < prompt_end)
        self.note_use(request)

    def book_moves(self, level: int, now: Moment) -> None:
        tier = self.tiers.at(level)
        self.ledger.written_blocks[level, now.request] += tier.admitted.size.blocks
        if not len(self.log.rows):
            return
        self.log.add(level, Reason.PROMOTED, tier.promoted, now)
        self.log.add(level, Reason.TRUNCATED, tier.truncated, now)
        self.log.add(level, Reason.EVICTED, tier.evicted, now)
        came_as = Reason.DEMOTED if tier.is_exclusive else Reason.STORED
        self.log.add(level, came_as, tier.admitted, now)

    # A model with resume points overrides the rest.

    def loaded_blocks(self, level: int, request: int) -> float:
        """The size of what the latest look-up takes from a tier."""
        return float(self.tiers.at(level).served.size.blocks)

    def junction_tokens(self, request: int) -> int:
        """How far the latest look-up found pages, if it couldn't resume there."""
        return 0

    def working_blocks(self, tokens: int, new_tokens: int) -> int:
        """What a running request of `tokens` holds beside its pages."""
        return 0

    def spare_blocks(self, level: int, request: int) -> int:
        """The room that storing a request needs beside its pages."""
        return 0

    def note_use(self, request: int) -> None:
        pass

    def note_running(self, change: int) -> None:
        pass

    def follow_moves(self, level: int, offered: Spans, now: Moment) -> None:
        pass
