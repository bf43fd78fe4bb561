"""How far back an LRU cache of some size would reach."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int32s


class LruHorizon(Struct):
    """Uses are numbered from 1. Those up to `clock.horizon` have left nothing in that cache."""

    capacity_blocks: int
    last_use: Int32s  # by run
    live_blocks: Int32s  # by use: those that haven't been used since
    clock: Row

    @classmethod
    def of(cls, trace: Trace, capacity_blocks: int) -> Self:
        last_use = new_array(len(trace.tree.parent), np.int32)
        clock = new_row(now=np.int64, horizon=np.int64, held_blocks=np.int64)
        return cls(capacity_blocks, last_use, new_array(len(trace) + 1, np.int32), clock)

    def use(self, path: Spans, reserved_blocks: int) -> None:
        clock = self.clock
        clock.now += 1
        for span in path.rows[: path.size.spans]:
            if self.last_use[span.run] > clock.horizon:
                self.live_blocks[self.last_use[span.run]] -= span.hi - span.lo
            else:
                clock.held_blocks += span.hi - span.lo
            self.last_use[span.run] = clock.now
        self.live_blocks[clock.now] = path.size.blocks
        room_blocks = self.capacity_blocks - reserved_blocks
        while clock.held_blocks > room_blocks and clock.horizon < clock.now - 1:
            clock.horizon += 1
            clock.held_blocks -= self.live_blocks[clock.horizon]
