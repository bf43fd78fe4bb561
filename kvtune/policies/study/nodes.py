"""Radix nodes as an engine has them: made by past requests, never taken from the trace's runs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtune.native.structs import Row, new_array, new_row
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.study.groups import Grouped, grouped_parts
from kvtune.policies.study.probation import Probation


class Nodes(Grouped):
    """A node ends where a prompt ended, or went from hits to misses or back. Nodes never merge."""

    ends_node: NDArray[np.bool_]
    below: Row  # the block that was admitted last, which is the next deeper one of the same use

    place_new_block = Probation.on_insert
    note_hits = Probation.on_hits

    def ends_group(self, slot: int) -> bool:
        return bool(self.ends_node[slot])

    def on_insert(self, slot: int, now: Moment) -> None:
        self.place_new_block(slot, now)
        self.ends_node[slot] = self.starts_stretch(False)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        self.note_hits(lowest, end, now)
        self.ends_node[end - 1] |= self.starts_stretch(True)

    def starts_stretch(self, is_hit: bool) -> bool:
        below = self.below
        starts = below.used_at != self.clock.accesses or below.is_hit != is_hit
        below.used_at, below.is_hit = self.clock.accesses, is_hit
        return bool(starts)


def node_parts(setup: Setup, probation: float) -> tuple[Any, ...]:
    room, parts = grouped_parts(setup, probation)
    return (*parts, new_array(room, np.bool_), new_row(used_at=np.int64, is_hit=np.bool_))
