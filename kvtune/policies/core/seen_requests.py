"""The requests that one cache has seen, and which of them used each run last."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, Table, new_array, new_row, new_table
from kvtune.policies.core.interface import NONE, Moment
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Tree


class SeenRequests(Struct):
    """Each request gets the next slot, whatever its number in the trace."""

    tree: Tree
    last_run: Int32s  # by request
    seen: Table  # by slot
    slot_plus_one: Int32s  # by request
    last_user_plus_one: Int32s  # by run; so that it starts as zeros, which take no memory
    reuses: Table  # stretches of the latest prompt that one slot used last, deepest first
    count: Row

    @classmethod
    def of(cls, trace: Trace) -> Self:
        return cls(
            trace.tree,
            trace.last_run,
            new_table(len(trace), time_s=np.float64, request=np.int32, is_waiting=np.bool_),
            new_array(len(trace), np.int32),
            new_array(len(trace.tree.parent), np.int32),
            new_table(trace.longest_blocks, previous=np.int64, depth=np.int64, blocks=np.int64),
            new_row(slots=np.int64, reuses=np.int64),
        )

    def latest(self) -> int:
        return int(self.count.slots - 1)

    def last_user(self, run: int) -> int:
        """A slot, or NONE."""
        return int(self.last_user_plus_one[run] - 1)

    def slot_of(self, request: int) -> int:
        return int(self.slot_plus_one[request] - 1)

    def start(self, request: int) -> int:
        """Return its slot if it was waiting until now, or NONE."""
        slot = self.slot_of(request)
        if slot == NONE or not self.seen[slot].is_waiting:
            return NONE
        self.seen[slot].is_waiting = False
        return slot

    def add(self, now: Moment) -> None:
        tree, count, run = self.tree, self.count, self.last_run[now.request]
        seen = self.seen[count.slots]
        seen.request, seen.time_s, seen.is_waiting = now.request, now.time_s, True
        count.slots, count.reuses = count.slots + 1, 0
        self.slot_plus_one[now.request] = count.slots
        while run != NO_RUN:
            previous, blocks, depth = self.last_user(run), 0, 0
            while run != NO_RUN and self.last_user(run) == previous:
                blocks += tree.first_block[run + 1] - tree.first_block[run]
                self.last_user_plus_one[run], depth = count.slots, tree.depth[run]
                run = tree.parent[run]
            if previous != NONE:
                reuse = self.reuses[count.reuses]
                reuse.previous, reuse.depth, reuse.blocks = previous, depth, blocks
                count.reuses += 1
