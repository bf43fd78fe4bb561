"""A hierarchy whose top tier is shared by requests that run side by side."""

from typing import Self

import numpy as np

from kvtune.cache.hierarchy import Hierarchy
from kvtune.cache.pinned import PinnedBlocks
from kvtune.native.jit import out_of_line
from kvtune.native.pointers import item_at
from kvtune.native.structs import Row, Struct, new_row
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace


class PagePool(Struct):
    """A running request pins the blocks that others can find. Its other pages are anonymous.

    A `holder` is a row with that request's `pages` and `pinned_blocks`.
    Departure from vLLM: a block that is computed twice is kept once.
    """

    hierarchy: Hierarchy
    pinned: PinnedBlocks
    page_tokens: int
    piece: Spans
    counts: Row

    @classmethod
    def of(cls, trace: Trace, hierarchy: Hierarchy) -> Self:
        pinned = PinnedBlocks.of(trace, hierarchy.tiers.first.cache.capacity_blocks)
        piece, counts = Spans.with_room(trace.longest_blocks), new_row(anonymous_pages=np.int64)
        return cls(hierarchy, pinned, int(trace.block_tokens), piece, counts)

    def pages_for(self, tokens: int) -> int:
        return (tokens + self.page_tokens - 1) // self.page_tokens

    def used_pages(self) -> int:
        return int(self.pinned.total() + self.counts.anonymous_pages)

    def free_pages(self) -> int:
        """Empty pages, and cached ones that no running request holds."""
        return self.hierarchy.tiers.first.cache.capacity_blocks - self.used_pages()

    def idle_pages(self) -> int:
        return int(self.hierarchy.tiers.first.cache.blocks.held - self.pinned.total())

    def shared_hit_blocks(self) -> int:
        """Of the latest look-up's hits in the top tier, those that running requests hold."""
        return self.pinned.count_of(self.hierarchy.tiers.first.served)

    def load_s(self) -> float:
        """How long the latest look-up's hits take to reach the top tier over idle links."""
        total_s = 0.0
        for level in range(1, self.hierarchy.tiers.length()):
            tier = item_at(self.hierarchy.tiers, level)
            total_s += tier.served.size.blocks * tier.link.block_s
        return total_s

    def start_loads(self, now_s: float) -> float:
        """Queue the latest look-up's hits on their links, and return when all have arrived."""
        ready_s = now_s
        for level in range(1, self.hierarchy.tiers.length()):
            tier = item_at(self.hierarchy.tiers, level)
            if tier.served.size.blocks:
                link, load_s = tier.link, tier.served.size.blocks * tier.link.block_s
                link.free_s, link.busy_s = max(link.free_s, now_s) + load_s, link.busy_s + load_s
                ready_s = max(ready_s, link.free_s)
        return ready_s

    @out_of_line
    def hold(self, holder: Row, now: Moment, pages: int, blocks: int, offered_blocks: int) -> None:
        """Grow a request to `pages` and pin its first `blocks`. Offer some to the tiers below."""
        hierarchy, piece, top = self.hierarchy, self.piece, self.hierarchy.tiers.first
        hierarchy.prompt.set_to_path(hierarchy.tree, hierarchy.last_run[now.request])
        piece.clear()
        piece.add_slice(hierarchy.prompt, holder.pinned_blocks, blocks)
        self.counts.anonymous_pages += pages - holder.pages - piece.size.blocks
        holder.pages, holder.pinned_blocks = pages, blocks
        top.clear_moves()
        top.pin(piece, self.counts.anonymous_pages, now)
        self.pinned.add(piece)
        self.pass_on(now, offered_blocks)

    @out_of_line
    def add_anonymous(self, pages: int, now: Moment) -> None:
        top = self.hierarchy.tiers.first
        self.counts.anonymous_pages += pages
        self.piece.clear()
        top.clear_moves()
        top.cache.make_room(self.counts.anonymous_pages, now, top.evicted)
        self.pass_on(now, 0)

    @out_of_line
    def pass_on(self, now: Moment, offered_blocks: int) -> None:
        """Let the lower tiers follow what the top one has just done with `piece`."""
        hierarchy = self.hierarchy
        hierarchy.book_moves(0, now)
        demotes = hierarchy.tiers.length() > 1 and item_at(hierarchy.tiers, 1).is_exclusive
        if offered_blocks or demotes:
            hierarchy.prompt.keep_above(offered_blocks)
            hierarchy.store_from(1, self.piece, now)

    @out_of_line
    def let_go(self, holder: Row, now: Moment) -> None:
        self.piece.set_to_path(self.hierarchy.tree, self.hierarchy.last_run[now.request])
        self.piece.keep_above(holder.pinned_blocks)
        self.hierarchy.tiers.first.cache.release(self.piece, now)
        self.pinned.take_back(self.piece)
        self.counts.anonymous_pages -= holder.pages - holder.pinned_blocks
        holder.pages = holder.pinned_blocks = 0
