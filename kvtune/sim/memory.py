"""One replica's pages, with reference counts, and the tiers behind them."""

from typing import Self

import numpy as np

from kvtune.cache.hierarchy import Hierarchy, store_from
from kvtune.cache.pinned import PinnedBlocks
from kvtune.cache.plan import Plan
from kvtune.models.cost import CostModel
from kvtune.native.pointers import item_at
from kvtune.native.structs import Row, Struct, Table, new_row, new_table
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.sim.replay import Replayer


class Memory(Struct):
    """A running request pins its full blocks in the HBM policy. Its other pages are anonymous.

    Departure from vLLM: a block that is computed twice is kept once.
    """

    hierarchy: Hierarchy
    pinned: PinnedBlocks
    page_tokens: int
    links: Table  # by tier
    piece: Spans
    counts: Row

    @classmethod
    def of(cls, simulation: Replayer, plan: Plan, cost: CostModel) -> Self:
        trace = simulation.trace
        hierarchy, _ = simulation.assemble(plan.tiers)
        links = new_table(len(plan.tiers), page_s=np.float64, free_s=np.float64)
        for level, name in enumerate(plan.names[1:], 1):
            chunk_tokens = cost.links[name].chunk_tokens
            token_s = cost.load_time_s(name, chunk_tokens) / chunk_tokens
            links.page_s[level] = token_s * trace.block_tokens
        return cls(
            hierarchy,
            PinnedBlocks.of(trace, plan.tiers[0].capacity_blocks),
            int(trace.block_tokens),
            links,
            Spans.with_room(trace.longest_blocks),
            new_row(anonymous_pages=np.int64),
        )

    def pages_for(self, tokens: int) -> int:
        return (tokens + self.page_tokens - 1) // self.page_tokens

    def used_pages(self) -> int:
        return int(self.pinned.total() + self.counts.anonymous_pages)

    def free_pages(self) -> int:
        """Empty pages, and cached ones that no running request holds."""
        return self.hierarchy.tiers.first.cache.capacity_blocks - self.used_pages()

    def idle_pages(self) -> int:
        return int(self.hierarchy.tiers.first.cache.blocks.held - self.pinned.total())

    def look_up(self, request: int, tokens: int) -> int:
        """Set each tier's `served` for a request of `tokens`, and return their blocks in all."""
        hierarchy, found = self.hierarchy, 0
        hierarchy.prompt.set_to_path(hierarchy.tree, hierarchy.last_run[request])
        for level in range(hierarchy.tiers.length()):
            tier = item_at(hierarchy.tiers, level)
            # In HBM the last token has to be run, so its block is never a hit.
            self.piece.clear()
            self.piece.add_slice(
                hierarchy.prompt, found, (tokens - (not level)) // self.page_tokens
            )
            tier.served.clear()
            tier.cache.match(self.piece, tier.served)
            tier.served.keep_unbroken(found)
            if level:
                tier.limit_hit(tokens)
            found += tier.served.size.blocks
        return found

    def hbm_hit_blocks(self) -> int:
        """Of the latest look-up."""
        return int(self.hierarchy.tiers.first.served.size.blocks)

    def shared_hit_blocks(self) -> int:
        """Of the latest look-up's hits in HBM, those that running requests hold already."""
        return self.pinned.count_of(self.hierarchy.tiers.first.served)

    def load_s(self) -> float:
        """How long the latest look-up's hits take to reach HBM over idle links."""
        total_s = 0.0
        for level in range(1, len(self.links)):
            blocks = item_at(self.hierarchy.tiers, level).served.size.blocks
            total_s += blocks * self.links[level].page_s
        return total_s

    def start_loads(self, now_s: float) -> float:
        """Queue the latest look-up's hits on their links, and return when all have arrived."""
        ready_s = now_s
        for level in range(1, len(self.links)):
            link, blocks = (
                self.links[level],
                item_at(self.hierarchy.tiers, level).served.size.blocks,
            )
            if blocks:
                link.free_s = max(link.free_s, now_s) + blocks * link.page_s
                ready_s = max(ready_s, link.free_s)
        return ready_s

    def hold(self, row: Row, now: Moment, pages: int, blocks: int, offers_prompt: bool) -> None:
        """Grow a request to `pages`, of which its first `blocks` can be found."""
        hierarchy, piece, hbm = self.hierarchy, self.piece, self.hierarchy.tiers.first
        hierarchy.prompt.set_to_path(hierarchy.tree, hierarchy.last_run[now.request])
        piece.clear()
        piece.add_slice(hierarchy.prompt, row.pinned_blocks, blocks)
        self.counts.anonymous_pages += pages - row.pages - piece.size.blocks
        row.pages, row.pinned_blocks = pages, blocks

        hbm.clear_moves()
        missing = hbm.cache.acquire(piece, now)
        hbm.cache.make_room(missing + self.counts.anonymous_pages, now, hbm.evicted)
        hbm.cache.admit(piece, now, hbm.admitted)
        self.pinned.add(piece)

        hierarchy.prompt.keep_above(row.input_tokens // self.page_tokens if offers_prompt else 0)
        store_from(hierarchy, 1, piece, now)

    def let_go(self, row: Row, now: Moment) -> None:
        self.piece.set_to_path(self.hierarchy.tree, self.hierarchy.last_run[now.request])
        self.piece.keep_above(row.pinned_blocks)
        self.hierarchy.tiers.first.cache.release(self.piece, now)
        self.pinned.take_back(self.piece)
        self.counts.anonymous_pages -= row.pages - row.pinned_blocks
        row.pages = row.pinned_blocks = 0
