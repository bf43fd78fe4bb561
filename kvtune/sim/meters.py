"""What is too much to keep event by event: levels over time, and gaps between tokens."""

import math
from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, new_row
from kvtune.traces.tree import Floats, Int64s

PINNED, CACHED, WAITING, RUNNING, BUSY = range(5)

_SLICES = 96
_FIRST_SLICE_S = 0.25
_SHORTEST_GAP_S = 1e-6
_BIN_WIDTH = 1.005
_LOG_BIN_WIDTH = math.log(_BIN_WIDTH)
_BINS = 7000


class Timeline(Struct):
    """Levels integrated over equal slices, which double in length whenever time outgrows them."""

    integrals: Floats  # by slice and level
    scale: Row

    @classmethod
    def empty(cls) -> Self:
        timeline = cls(np.zeros((_SLICES, BUSY + 1)), new_row(slice_s=np.float64))
        timeline.scale["slice_s"] = _FIRST_SLICE_S
        return timeline

    def add(self, start_s: float, end_s: float, levels: tuple[int, int, int, int, int]) -> None:
        while end_s >= _SLICES * self.scale.slice_s:
            self.double_slices()
        index = int(start_s / self.scale.slice_s)
        while start_s < end_s:
            until_s = min(end_s, (index + 1) * self.scale.slice_s)
            for level in range(len(levels)):
                self.integrals[index, level] += levels[level] * (until_s - start_s)
            start_s, index = until_s, index + 1

    def double_slices(self) -> None:
        self.scale.slice_s *= 2
        integrals = self.integrals
        for index in range(_SLICES):
            for level in range(BUSY + 1):
                integral, integrals[index, level] = integrals[index, level], 0.0
                integrals[index // 2, level] += integral


class Gaps(Struct):
    """A histogram whose bins are each half a percent wide."""

    counts: Int64s
    latest: Row  # the bin of the last gap, which is usually that of the next

    @classmethod
    def empty(cls) -> Self:
        latest = new_row(bin=np.int64, from_s=np.float64, to_s=np.float64)
        return cls(np.zeros(_BINS, np.int64), latest)

    def add(self, gap_s: float, tokens: int) -> None:
        latest = self.latest
        if not latest.from_s <= gap_s < latest.to_s:
            index = int(math.log(max(gap_s / _SHORTEST_GAP_S, 1.0)) / _LOG_BIN_WIDTH)
            latest.from_s = _SHORTEST_GAP_S * math.exp(index * _LOG_BIN_WIDTH)
            latest.to_s, latest.bin = latest.from_s * _BIN_WIDTH, min(index, _BINS - 1)
        self.counts[latest.bin] += tokens

    def quantile_s(self, share: float) -> float | None:
        """Runs as Python."""
        if not self.counts.any():
            return None
        index = np.searchsorted(np.cumsum(self.counts), share * self.counts.sum())
        return _SHORTEST_GAP_S * math.exp((index + 0.5) * _LOG_BIN_WIDTH)
