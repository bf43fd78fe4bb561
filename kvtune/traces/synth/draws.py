"""Random draws that stay the same for a seed.

NumPy may change its samplers between releases, so each draw here inverts a distribution function
at one plain uniform number.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from statistics import NormalDist

import numpy as np

Uniforms = Iterator[float]

_BATCH = 4096
_SMALLEST_UNIFORM = 2.0**-53
_NORMAL = NormalDist()


def seeded_uniforms(seed: int) -> Uniforms:
    """Yield numbers strictly between 0 and 1, without end."""
    generator = np.random.Generator(np.random.PCG64(seed))
    while True:
        yield from np.maximum(generator.random(_BATCH), _SMALLEST_UNIFORM).tolist()


def exponential(uniforms: Uniforms, mean: float) -> float:
    return -mean * math.log(next(uniforms))


@dataclass(frozen=True)
class LogNormal:
    """Whole numbers from 1 to `most`: a log-normal variable, rounded up and capped."""

    median: float
    sigma: float
    most: int

    def draw(self, uniforms: Uniforms) -> int:
        value = self.median * math.exp(self.sigma * _NORMAL.inv_cdf(next(uniforms)))
        return min(math.ceil(value), self.most)

    def mean(self) -> float:
        logarithm = NormalDist(math.log(self.median), self.sigma)
        return 1 + math.fsum(1 - logarithm.cdf(math.log(value)) for value in range(1, self.most))


class Zipf:
    """Ranks from 0 to `count - 1`, where rank r has weight 1 / (r + 1) ** exponent."""

    def __init__(self, count: int, exponent: float) -> None:
        self._bounds = list(accumulate(rank**-exponent for rank in range(1, count + 1)))

    def draw(self, uniforms: Uniforms) -> int:
        return bisect_right(self._bounds, next(uniforms) * self._bounds[-1])
