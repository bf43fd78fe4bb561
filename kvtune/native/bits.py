"""The bits of integers in kernels."""

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from kvtune.native.jit import helper


@helper
def lowest_bit(mask: int) -> int:
    return int(trailing_zeros(mask))


@helper
def highest_bit(mask: int) -> int:
    return 63 - int(leading_zeros(mask))


@helper
def bits_between(lo: int, hi: int) -> int:
    return (1 << hi) - (1 << lo)


@helper
def lowest_stretch(mask: int) -> tuple[int, int]:
    """Return [lo, hi) of the lowest unbroken stretch of set bits."""
    lo = lowest_bit(mask)
    return lo, lo + lowest_bit(~(mask >> lo))


@helper
def highest_stretch(mask: int) -> tuple[int, int]:
    """Return [lo, hi) of the highest unbroken stretch of set bits."""
    hi = highest_bit(mask) + 1
    return highest_bit(~mask & bits_between(0, hi)) + 1, hi


@helper
def widened(number: int) -> int:
    """As an int64. In a kernel, `int` leaves a narrower integer as it is."""
    return np.int64(number)  # type: ignore[return-value]
