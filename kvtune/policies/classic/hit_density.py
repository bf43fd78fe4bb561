"""What LHD learns: the hits that a block of some class and age will give per time that it is held.

Ages count block accesses. A lifetime starts at an insertion or a hit, and ends at the next hit or
at eviction.
"""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.native.bits import highest_bit
from kvtune.native.jit import helper
from kvtune.native.structs import Struct, Table, new_table

CLASSES = 16
DECAY = 0.9  # of the counts, at each fit
_STEP_BITS = 3  # eight buckets an octave
_OLDEST = (1 << 40) - 1
_BUCKETS = (_OLDEST.bit_length() - _STEP_BITS + 1) << _STEP_BITS


@helper
def bucket_of(age: int) -> int:
    """Ages under 16 have a bucket each. From there on, buckets double in width every octave."""
    age = min(age, _OLDEST)
    width_bits = highest_bit(age >> _STEP_BITS | 1)
    return (width_bits << _STEP_BITS) + (age >> width_bits)


@helper
def width_of(bucket: int) -> int:
    return 1 << max((bucket >> _STEP_BITS) - 1, 0)


class HitDensity(Struct):
    ended: Table  # by class and bucket: the lifetimes that ended at that age
    densities: NDArray[np.float64]  # the same, as of the last fit

    @classmethod
    def empty(cls) -> Self:
        cells = CLASSES * _BUCKETS
        return cls(new_table(cells, hits=np.float64, evictions=np.float64), np.zeros(cells))

    def count_hit(self, block_class: int, age: int) -> None:
        self.ended[block_class * _BUCKETS + bucket_of(age)].hits += 1

    def count_eviction(self, block_class: int, age: int) -> None:
        self.ended[block_class * _BUCKETS + bucket_of(age)].evictions += 1

    def at(self, block_class: int, age: int) -> float:
        """Return the density, which is 0 at an age that no lifetime has reached."""
        return float(self.densities[block_class * _BUCKETS + bucket_of(age)])

    def fit(self) -> None:
        """Divide the hits from each age on by the time for which blocks were held from then on."""
        for first in range(0, CLASSES * _BUCKETS, _BUCKETS):
            hits = lifetimes = time_held = 0.0
            for bucket in range(_BUCKETS - 1, -1, -1):
                ended = self.ended[first + bucket]
                hits += ended.hits
                lifetimes += ended.hits + ended.evictions
                time_held += lifetimes * width_of(bucket)
                self.densities[first + bucket] = hits / time_held if hits else 0.0
                ended.hits *= DECAY
                ended.evictions *= DECAY
