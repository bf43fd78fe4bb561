"""What a router remembers of the requests that it has sent to each replica."""

from typing import Self

import numpy as np

from kvtune.cache.pinned import PinnedBlocks
from kvtune.engines.routers import OwnIndex
from kvtune.native.pointers import StructList
from kvtune.native.structs import Struct
from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int32s, Int64s, Tree


class RouterIndex(Struct):
    """Departure: llm-d's LRU drops a prompt's head first, and still counts the rest."""

    tree: Tree
    last_run: Int32s
    seen_blocks: Int64s  # by request: the start of its prompt that the router looks at
    sent: StructList[Cache]  # by replica: an LRU of prompts
    unfinished: StructList[PinnedBlocks]  # by replica: the prompts that have no answer yet
    prompt: Spans
    found: Spans

    @classmethod
    def of(cls, trace: Trace, own: OwnIndex, pool_tokens: int, sent: int, unfinished: int) -> Self:
        """It keeps each kind of record for so many replicas."""
        blocks = min(max((own.tokens or pool_tokens) // trace.block_tokens, 1), trace.unique_blocks)
        setup = Setup(trace, blocks if sent else 1, prefix_cost=np.zeros(1))
        caches = [Cache.of(Lru.build(setup), setup.capacity_blocks) for _ in range(max(sent, 1))]
        most_held = trace.unique_blocks if unfinished else 1
        most_seen = min(max(own.prompt_tokens // trace.block_tokens, 1), blocks if sent else 2**31)
        return cls(
            trace.tree,
            trace.last_run,
            np.minimum(trace.prompt_blocks, most_seen),
            StructList.of(caches),
            StructList.of([PinnedBlocks.of(trace, most_held) for _ in range(max(unfinished, 1))]),
            Spans.with_room(trace.longest_blocks),
            Spans.with_room(blocks + trace.longest_blocks),
        )

    def follow(self, request: int) -> None:
        """The other methods are about this request's prompt."""
        self.prompt.set_to_path(self.tree, self.last_run[request])
        self.prompt.keep_above(self.seen_blocks[request])

    def guessed_blocks(self, replica: int) -> int:
        self.found.clear()
        self.sent.at(replica).match(self.prompt, self.found)
        return int(self.found.size.blocks)

    def note_sent(self, replica: int, now: Moment) -> None:
        cache = self.sent.at(replica)
        self.found.clear()
        cache.make_room(cache.acquire(self.prompt, now), now, self.found)
        self.found.clear()
        cache.admit(self.prompt, now, self.found)
        cache.release(self.prompt, now)

    def unfinished_blocks(self, replica: int) -> int:
        return self.unfinished.at(replica).count_of(self.prompt)

    def active_blocks(self, replica: int) -> int:
        """The distinct blocks of its unfinished prompts, with this one."""
        held = self.unfinished.at(replica)
        return int(held.total() + self.prompt.size.blocks - held.count_of(self.prompt))

    def note_start(self, replica: int) -> None:
        self.unfinished.at(replica).add(self.prompt)

    def note_end(self, replica: int) -> None:
        self.unfinished.at(replica).take_back(self.prompt)
