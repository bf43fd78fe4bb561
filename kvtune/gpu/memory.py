"""Real tiers of pages, which follow the moves that the policies chose."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from kvtune.cache.block_rules import BlockRules
from kvtune.gpu.lower_tiers import LowerTier
from kvtune.gpu.pages import Contents
from kvtune.gpu.pool import NO_PAGE, PagePool
from kvtune.gpu.recording import Moves, Recording
from kvtune.traces.tree import Int64s

MISSED = -1
_BATCH_BYTES = 2**27


def batch_pages(page_bytes: int) -> int:
    """The pages of one bulk copy, whose temporaries take several times their size."""
    return max(_BATCH_BYTES // page_bytes, 1)


class Memory:
    """Level 0 is the pool on the device, and the rest are the `lower` tiers."""

    def __init__(self, pool: PagePool, lower: Sequence[LowerTier], contents: Contents) -> None:
        self.pool = pool
        self.lower = lower
        self._contents = contents

    def restore(self, recording: Recording) -> None:
        """Hold what the simulation held at the start. Only what will be read gets its bytes."""
        pool, (in_pool, *in_lower) = self.pool, recording.held_at_start
        pool.clear()
        pool.page_of[in_pool] = pool.allocate(len(in_pool))
        hits = [recording.hit_blocks(level) for level in range(1 + len(self.lower))]
        for blocks in self._batches(np.intersect1d(in_pool, np.concatenate(hits))):
            pages = self._contents.of_pages(pool.indexes(blocks))
            pool.pages.rows[pool.indexes(pool.page_of[blocks])] = pages
        for tier, held in zip(self.lower, in_lower, strict=True):
            tier.held.fill(False)
            tier.held[held] = True
            for blocks in self._batches(tier.stored):
                pages = self._contents.of_pages(pool.indexes(blocks))
                pages[pool.indexes(np.flatnonzero(~tier.holds(blocks)))] = 0
                tier.write(blocks, pages)

    def look_up(
        self, prompt: Int64s, tokens: int, rules: Sequence[BlockRules], stops_at_first_miss: bool
    ) -> Int64s:
        """Return the level that serves each block, or MISSED, from what the tiers really hold."""
        source = np.full(len(prompt), MISSED)
        tiers: list[PagePool | LowerTier] = [self.pool, *self.lower]
        for level, tier in enumerate(tiers):
            wanted = np.flatnonzero(source == MISSED)
            found = tier.holds(prompt[wanted])
            if stops_at_first_miss:
                found = np.logical_and.accumulate(found)
            held = wanted[found]
            hit_end = rules[level].hit_end(int(held.max(initial=-1)) + 1, tokens)
            source[held[held < hit_end]] = level
        return source

    def prepare_load(
        self, tier: LowerTier, blocks: Int64s, pages: Int64s, chunk_pages: int
    ) -> tuple[Callable[[], None], Callable[[], None], list[range]]:
        """Return the read of `blocks` into host memory, their copy into `pages`, and its chunks."""
        chunks = tier.chunks_of(blocks, chunk_pages)
        rows, targets = self.pool.pages.rows.view(torch.int64), self.pool.indexes(pages)
        landed = self.pool.pages.rows.new_empty(len(blocks), tier.row_bytes)
        landings = landed.split([len(chunk) for chunk in chunks])
        on_host: list[Tensor] = []

        def copy() -> None:
            for landing, chunk in zip(landings, on_host, strict=True):
                landing.copy_(chunk, non_blocking=True)
            rows[targets] = landed[:, : tier.page_bytes].view(torch.int64)

        return lambda: on_host.extend(tier.fetch(chunks)), copy, chunks

    def apply(self, moves: Sequence[Moves], running: dict[int, int]) -> None:
        """Carry out `moves`. `running` has the pages that the request filled, by block.

        Those that aren't admitted are freed, such as a second copy of a block that was cached
        but computed again. The lowest tier goes first, so that a victim is still there when it is
        copied down.
        """
        for level in range(len(self.lower), 0, -1):
            tier = self.lower[level - 1]
            for blocks in self._batches(np.intersect1d(moves[level].admitted, tier.stored)):
                tier.write(blocks, self._newest_copy(blocks, level, running))
            tier.held[moves[level].admitted] = True
            tier.held[moves[level].dropped] = False
        self.pool.drop(moves[0].dropped)
        admitted = moves[0].admitted
        self.pool.page_of[admitted] = [running.pop(block) for block in admitted.tolist()]
        self.pool.free(np.array(list(running.values()), np.int64))

    def _newest_copy(self, blocks: Int64s, level: int, running: dict[int, int]) -> Tensor:
        pool = self.pool
        pages = np.array([running.get(block, pool.page_of[block]) for block in blocks.tolist()])
        copies = pool.pages.rows[pool.indexes(pages)]
        absent = pages == NO_PAGE
        for tier in self.lower[: level - 1]:
            found = np.flatnonzero(absent & tier.holds(blocks))
            if len(found):
                copies[pool.indexes(found)] = tier.read(blocks[found]).to(pool.device)
        return copies

    def _batches(self, blocks: Int64s) -> Iterator[Int64s]:
        size = batch_pages(self.pool.pages.rows.shape[1])
        return (blocks[start : start + size] for start in range(0, len(blocks), size))
