"""Every reuse in a trace, with its LRU stack distance, from one pass over the runs.

Each block belongs to the last request that used it. A request's blocks lie side by side in the
LRU stack, shallow ones on top, so counting the blocks that later requests own places them all.
"""

from typing import Self

import numpy as np

from kvtune.native.jit import kernel
from kvtune.native.structs import Struct, Table, new_table
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Int64s, Tree

_NOBODY = -1


def find_reuses(trace: Trace) -> Table:
    """Return a row for each stretch of a prompt that one earlier request was the last to use.

    `request` reuses `blocks` blocks from `depth` on, last used by `previous`; `distance` other
    blocks lie above them in the stack. Rows are in request order, deeper stretches first.
    """
    room = 8 * len(trace)
    while True:
        columns = ("request", "previous", "depth", "blocks", "distance")
        reuses = new_table(room, **dict.fromkeys(columns, np.int32))
        owner = np.full(len(trace.tree.parent), _NOBODY, np.int32)
        found = _scan(trace.tree, trace.last_run, owner, _OwnedBlocks.of(len(trace)), reuses)
        if found <= room:
            return reuses[:found]
        room = found


class _OwnedBlocks(Struct):
    """A Fenwick tree of the blocks that each request owns, which sums over later requests."""

    sums: Int64s

    @classmethod
    def of(cls, requests: int) -> Self:
        return cls(np.zeros(requests + 1, np.int64))

    def add(self, request: int, blocks: int) -> None:
        node = request + 1
        while node > 0:
            self.sums[node] += blocks
            node -= node & -node

    def after(self, request: int) -> int:
        blocks, node = 0, request + 2
        while node < len(self.sums):
            blocks += self.sums[node]
            node += node & -node
        return blocks


@kernel
def _scan(tree: Tree, last_run: Int32s, owner: Int32s, owned: _OwnedBlocks, reuses: Table) -> int:
    """Fill `reuses` as far as it has room, and return the rows that there are."""
    found = 0
    for request in range(len(last_run)):
        run, prompt_blocks = last_run[request], 0
        while run != NO_RUN:
            previous, blocks, depth = int(owner[run]), 0, 0
            while run != NO_RUN and owner[run] == previous:
                blocks += tree.first_block[run + 1] - tree.first_block[run]
                owner[run], depth = request, tree.depth[run]
                run = tree.parent[run]
            prompt_blocks += blocks
            if previous == _NOBODY:
                continue
            if found < len(reuses):
                row = reuses[found]
                row.request, row.previous, row.depth, row.blocks = request, previous, depth, blocks
                row.distance = owned.after(previous)
            owned.add(previous, -blocks)
            found += 1
        owned.add(request, prompt_blocks)
    return found
