"""Why each range of blocks came into a tier or left it, for callers that ask."""

from enum import IntEnum
from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, Table, new_row, new_table
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans


class Reason(IntEnum):
    STORED = 0  # came with a request
    DEMOTED = 1  # came from the tier above, which evicted it or had no room for it
    EVICTED = 2  # left to make room
    EXPIRED = 3  # left because of the time: a lifetime or a watermark
    PROMOTED = 4  # left an exclusive tier for one above it
    TRUNCATED = 5  # left as the tail of a request that is larger than the tier


class MoveLog(Struct):
    """Moves in the order made. A log without room keeps nothing, and costs nothing."""

    rows: Table
    size: Row

    @classmethod
    def with_room(cls, moves: int) -> Self:
        fields = dict.fromkeys(("request", "level", "reason", "lo", "hi"), np.int32)
        return cls(new_table(moves, time_s=np.float64, **fields), new_row(moves=np.int64))

    def add(self, level: int, reason: Reason, spans: Spans, now: Moment) -> None:
        if len(self.rows):
            self.append(level, reason, spans, now)

    def append(self, level: int, reason: Reason, spans: Spans, now: Moment) -> None:
        for span in spans.rows[: spans.size.spans]:
            if self.size.moves == len(self.rows):
                raise OverflowError("the log of moves is full")
            row = self.rows[self.size.moves]
            row.time_s, row.request, row.level = now.time_s, now.request, level
            row.reason, row.lo, row.hi = reason.value, span.lo, span.hi
            self.size.moves += 1
