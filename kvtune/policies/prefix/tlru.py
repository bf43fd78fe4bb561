"""Tail-optimized LRU (arXiv 2510.15152): first evict what the next turn can afford to miss.

A conversation needs its first `length + next prompt - tolerable` tokens cached for its next turn
to compute no more than `tolerable_tokens`. Blocks beyond that go first, then the rest, both in LRU
order. It aims at tail TTFT and gives up hits for it.

The paper's conversations share nothing. Here a block is needed if any prompt so far that passed
through it needs it, so a short conversation can't give away a long one's system prompt.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.structs import new_array
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Int64s

SPARE, NEEDED = range(2)

Tokens = Annotated[int, Meta(ge=0, le=10**9)]


class TailLru(RunPolicy):
    queues: Queues
    parent: Int32s
    last_run: Int32s
    budget_blocks: Int64s  # by request
    needed_blocks: Int64s  # by run: the largest budget of the requests that have passed through

    @classmethod
    def build(
        cls, setup: Setup, tolerable_tokens: Tokens = 4096, next_prompt_tokens: Tokens = 256
    ) -> Self:
        trace, extents = setup.trace, Extents.of(setup)
        budget_blocks = _budget_blocks(trace, tolerable_tokens, next_prompt_tokens)
        needed_blocks = new_array(len(trace.tree.parent), np.int64)
        queues = Queues.of(len(extents.rows), queues=2)
        return cls(extents, queues, trace.tree.parent, trace.last_run, budget_blocks, needed_blocks)

    def advance(self, now: Moment, evicted: Spans) -> None:
        run, budget_blocks = self.last_run[now.request], self.budget_blocks[now.request]
        while run != NO_RUN and self.needed_blocks[run] < budget_blocks:
            self.needed_blocks[run] = budget_blocks
            run = self.parent[run]

    def on_idle(self, extent: int, now: Moment) -> None:
        row = self.extents.rows[extent]
        first_spare = row.lo + self.needed_blocks[row.run] - row.depth
        if row.lo < first_spare < row.hi:
            self.queues.push(SPARE, self.extents.cut(extent, first_spare))
        self.queues.push(NEEDED if row.lo < first_spare else SPARE, extent)

    def on_withdraw(self, extent: int) -> None:
        self.queues.unlink(extent)

    def on_cut(self, extent: int, rest: int) -> None:
        self.queues.insert_before(self.queues.queue_of(extent), rest, extent)

    def pick_victim(self, now: Moment) -> int:
        return self.queues.oldest(SPARE if self.queues.lengths[SPARE] else NEEDED)


@once_per_trace
def _budget_blocks(trace: Trace, tolerable_tokens: int, next_prompt_tokens: int) -> Int64s:
    next_input_tokens = trace.input_tokens + trace.output_tokens + next_prompt_tokens
    blocks: Int64s = -((tolerable_tokens - next_input_tokens) // trace.block_tokens)
    return blocks
