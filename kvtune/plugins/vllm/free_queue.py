"""A stand-in for vLLM's `FreeKVCacheBlockQueue` that gives up blocks in the evictor's order."""

from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from typing import Protocol

from kvtune.plugins.core.evictor import Evictor


class Block(Protocol):
    block_id: int
    block_hash: bytes | None  # its key: a hash and its group
    # vLLM only tests this for None, to see whether a block is free. Here it holds the key that the
    # block was freed under, because a free block can lose its hash.
    prev_free_block: object


class FreeQueue:
    def __init__(self, blocks: Iterable[Block], evictor: Evictor[Block]) -> None:
        self.num_free_blocks = 0
        self._evictor = evictor
        self._empty: dict[int, Block] = {}
        self._copies: dict[int, Block] = {}  # second copies of a key, and those that vLLM demotes
        self.prepend_n(list(blocks))

    def popleft_n(self, n: int) -> list[Block]:
        blocks: list[Block] = []
        for spare in (self._empty, self._copies):
            if spare and len(blocks) < n:
                blocks += [spare.popitem()[1] for _ in range(min(n - len(blocks), len(spare)))]
        if len(blocks) < n:
            taken = self._evictor.take(n - len(blocks))
            for key in filter(None, (block.block_hash for block in blocks)):
                self._evictor.note_gone(key)  # vLLM drops it only later, so it looked in use
            blocks += [block for _, block in taken]
        for block in blocks:
            block.prev_free_block = None
        self.num_free_blocks -= len(blocks)
        return blocks

    def remove(self, block: Block) -> None:
        if key := block.prev_free_block:
            self._evictor.withdraw(key)  # type: ignore[arg-type]
        elif not self._copies.pop(block.block_id, None):
            del self._empty[block.block_id]
        block.prev_free_block = None
        self.num_free_blocks -= 1

    def append_n(self, blocks: list[Block]) -> None:
        evictor, idle, condemned = self._evictor, self._evictor.idle, self._evictor.condemned
        for block in blocks:
            if (key := block.block_hash) is None or key in idle or key in condemned:
                self.prepend_n([block])
            else:
                block.prev_free_block = key
                evictor.offer(key, block)
                self.num_free_blocks += 1

    def prepend_n(self, blocks: list[Block]) -> None:
        for block in reversed(blocks):
            block.prev_free_block = b""
            if block.block_hash is None:
                self._empty[block.block_id] = block
            else:
                self._copies[block.block_id] = block
                self._evictor.note_gone(block.block_hash)
        self.num_free_blocks += len(blocks)

    insert_before_cached = prepend_n

    def reset_cached_head(self) -> None:
        """vLLM has just taken every block's hash."""
        blocks = self.get_all_free_blocks()
        self._evictor.clear()
        self._empty, self._copies, self.num_free_blocks = {}, {}, 0
        self.prepend_n(blocks)

    def get_all_free_blocks(self) -> list[Block]:
        return list(self.iter_blocks_after(None))

    def iter_blocks_after(self, cursor: Block | None) -> Iterator[Block]:
        """Cached blocks come in the order of their release, which only hints at what goes next."""
        queues = (self._empty, self._copies, self._evictor.condemned, self._evictor.idle)
        blocks = chain.from_iterable(queue.values() for queue in queues)
        if cursor is None:
            return blocks
        return islice(dropwhile(lambda block: block is not cursor, blocks), 1, None)
