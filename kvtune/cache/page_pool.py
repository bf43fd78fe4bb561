"""The pool of pages under any policy."""

from typing import Self

import numpy as np

from kvtune.cache.hierarchy import Hierarchy
from kvtune.cache.pinned import PinnedBlocks
from kvtune.cache.pool import Pool
from kvtune.native.structs import Row, new_row
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace


class PagePool(Pool):
    """A running request pins the blocks that others can find. Its other pages are anonymous.

    Departure from vLLM: a block that is computed twice is kept once.
    """

    pinned: PinnedBlocks
    piece: Spans
    counts: Row

    @classmethod
    def of(cls, trace: Trace, hierarchy: Hierarchy) -> Self:
        pinned = PinnedBlocks.of(trace, hierarchy.tiers.first.cache.capacity_blocks)
        piece, counts = Spans.with_room(trace.longest_blocks), new_row(anonymous_pages=np.int64)
        return cls(hierarchy, int(trace.block_tokens), pinned, piece, counts)

    def used_pages(self) -> int:
        return int(self.pinned.total() + self.counts.anonymous_pages)

    def free_pages(self) -> int:
        """Empty pages, and cached ones that no running request holds."""
        return self.hierarchy.tiers.first.cache.capacity_blocks - self.used_pages()

    def idle_pages(self) -> int:
        blocks = self.hierarchy.tiers.first.cache.blocks
        return int(min(blocks.held + blocks.reserved - self.pinned.total(), self.free_pages()))

    def look_up(self, row: Row, request: int) -> int:
        return self.hierarchy.look_up(request, row.tokens)

    def can_admit(self, row: Row, start: int, stop: int, reserved: int, spare_pages: int) -> bool:
        pages = self.pages_for(reserved) - self.pinned.count_of(self.hierarchy.tiers.first.served)
        pages += self.hierarchy.working_blocks(row.tokens, row.tokens - start)
        return pages <= self.free_pages() - spare_pages

    def admit(self, row: Row, now: Moment, blocks: int, reserved: int, offered_blocks: int) -> None:
        working = self.hierarchy.working_blocks(row.tokens, row.tokens - row.computed_tokens)
        self.set_working_pages(row, working)
        self.hierarchy.note_running(1)
        self.hold(row, now, self.pages_for(reserved), blocks, offered_blocks)

    def can_compute(self, row: Row, now: Moment, stop: int) -> bool:
        extra_tokens = stop - self.room_tokens(row)
        return extra_tokens <= 0 or self.pages_for(extra_tokens) <= self.free_pages()

    def compute(self, row: Row, now: Moment, stop: int) -> bool:
        """Blocks can be found from the moment that the step which fills them is scheduled."""
        has_changed = stop >= self.next_findable_tokens(row)
        if has_changed:
            blocks = min(stop // self.page_tokens, row.findable_blocks)
            self.hold(row, now, max(row.pages, self.pages_for(stop)), blocks, 0)
        elif stop > self.room_tokens(row):
            self.extend(row, now, stop)
        if stop == row.tokens and row.working_pages:
            decoding = min(self.hierarchy.working_blocks(row.tokens, 0), row.working_pages)
            has_changed |= decoding < row.working_pages
            self.set_working_pages(row, decoding)
        return has_changed

    def room_tokens(self, row: Row) -> int:
        return int(row.pages * self.page_tokens)

    def next_findable_tokens(self, row: Row) -> int:
        if row.pinned_blocks >= row.findable_blocks:
            return int(row.final_tokens)
        return int(row.pinned_blocks + 1) * self.page_tokens

    def can_extend(self, requests: int) -> bool:
        return requests <= self.free_pages()

    def extend(self, row: Row, now: Moment, tokens: int) -> None:
        top, pages = self.hierarchy.tiers.first, self.pages_for(tokens)
        self.counts.anonymous_pages += pages - row.pages
        row.pages = pages
        self.piece.clear()
        top.clear_moves()
        top.cache.make_room(self.counts.anonymous_pages, now, top.evicted)
        self.pass_on(now, 0)

    def release(self, row: Row, now: Moment, is_finished: bool) -> None:
        """Output that no other request could hit enters the cache only here, all at once."""
        blocks = min(row.computed_tokens // self.page_tokens, row.known_blocks)
        if blocks > row.pinned_blocks:
            self.hold(row, now, row.pages, blocks, 0)
        self.piece.set_to_path(self.hierarchy.tree, self.hierarchy.last_run[now.request])
        self.piece.keep_above(row.pinned_blocks)
        self.hierarchy.tiers.first.cache.release(self.piece, now)
        self.pinned.take_back(self.piece)
        self.counts.anonymous_pages -= row.pages - row.pinned_blocks
        self.set_working_pages(row, 0)
        self.hierarchy.note_running(-1)
        row.pages = row.pinned_blocks = 0

    def set_working_pages(self, row: Row, pages: int) -> None:
        self.counts.anonymous_pages += pages - row.working_pages
        row.working_pages = pages

    def hold(self, row: Row, now: Moment, pages: int, blocks: int, offered_blocks: int) -> None:
        """Grow a request to `pages` and pin its first `blocks`. Offer some to the tiers below."""
        hierarchy, piece, top = self.hierarchy, self.piece, self.hierarchy.tiers.first
        hierarchy.prompt.set_to_path(hierarchy.tree, hierarchy.last_run[now.request])
        piece.clear()
        piece.add_slice(hierarchy.prompt, row.pinned_blocks, blocks)
        self.counts.anonymous_pages += pages - row.pages - piece.size.blocks
        row.pages, row.pinned_blocks = pages, blocks
        top.clear_moves()
        top.pin(piece, self.counts.anonymous_pages, now)
        self.pinned.add(piece)
        self.pass_on(now, offered_blocks)

    def pass_on(self, now: Moment, offered_blocks: int) -> None:
        """Let the lower tiers follow what the top one has just done with `piece`."""
        hierarchy = self.hierarchy
        hierarchy.book_moves(0, now)
        hierarchy.follow_moves(0, self.piece, now)
        demotes = hierarchy.tiers.length() > 1 and hierarchy.tiers.at(1).is_exclusive
        if offered_blocks or demotes:
            hierarchy.prompt.keep_above(offered_blocks)
            hierarchy.store_from(1, self.piece, now)
