"""The keys of one request's prefixes."""

from typing import Self

import numpy as np

from kvtune.engines.vllm.slots.index import ABSENT, GROUP_BITS
from kvtune.native.structs import Row, Struct, new_row
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Tree


class Path(Struct):
    """A prefix is named by its last token, which is numbered by its page in the trace."""

    tree: Tree
    last_run: Int32s
    page_tokens: int
    pages: Int32s
    state: Row

    @classmethod
    def of(cls, trace: Trace) -> Self:
        pages, state = (
            np.zeros(trace.longest_blocks, np.int32),
            new_row(run=np.int64, tokens=np.int64),
        )
        state["run"] = NO_RUN
        return cls(trace.tree, trace.last_run, int(trace.block_tokens), pages, state)

    def follow(self, request: int) -> None:
        tree, state, run = self.tree, self.state, self.last_run[request]
        if run == state.run:
            return
        state.run, state.tokens = run, 0
        while run != NO_RUN:
            first, depth = tree.first_block[run], tree.depth[run]
            pages = self.pages[depth : depth + tree.first_block[run + 1] - first]
            for offset in range(len(pages)):
                pages[offset] = first + offset
            state.tokens += len(pages) * self.page_tokens
            run = tree.parent[run]

    def key(self, tokens: int, group: int) -> int:
        """ABSENT for no tokens, and in a last page that the request doesn't fill."""
        if not 0 < tokens <= self.state.tokens:
            return ABSENT
        depth = np.uint32(tokens - 1) // np.uint32(self.page_tokens)  # far quicker than signed
        token = (int(self.pages[depth]) - np.int64(depth)) * self.page_tokens + tokens
        return int(token << GROUP_BITS | group)
