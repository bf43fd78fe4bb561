"""Seeded random numbers for policies that sample."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, new_row

_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIXER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIXER = np.uint64(0x94D049BB133111EB)
_FRACTION_BITS = 53


class Rng(Struct):
    """SplitMix64 (Steele, Lea and Flood, OOPSLA 2014).

    numba's own generator belongs to a thread, so caches that shared one would disturb each other.
    """

    state: Row

    @classmethod
    def of(cls, seed: int) -> Self:
        rng = cls(new_row(counter=np.uint64))
        rng.state["counter"] = seed % 2**64
        return rng

    def fraction(self) -> float:
        """Draw from [0, 1)."""
        self.state.counter += _STEP
        bits = self.state.counter
        bits = (bits ^ bits >> np.uint64(30)) * _FIRST_MIXER
        bits = (bits ^ bits >> np.uint64(27)) * _SECOND_MIXER
        bits ^= bits >> np.uint64(31)
        return float(np.int64(bits >> np.uint64(64 - _FRACTION_BITS)) / (1 << _FRACTION_BITS))

    def below(self, n: int) -> int:
        """Draw from `range(n)`, which must not be empty."""
        return int(self.fraction() * n)
