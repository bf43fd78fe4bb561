"""A policy's result in an operator's terms: the memory that LRU needs to do as well."""

import math
from collections.abc import Callable

from kvtune.analysis.lru_curve import Curve

_ROUNDING = 1e-12  # a replay and the curve add the same costs in different orders


def lru_blocks_for(
    curve: Curve, measure: Callable[[int], float], target: float, capacity_blocks: int
) -> int | None:
    """Return `capacity_blocks` on a tie, else the least that is enough, if any is."""
    same_size = min(capacity_blocks, curve.saturation_blocks)
    curve.look_near(same_size)
    if math.isclose(measure(same_size), target, rel_tol=_ROUNDING):
        return capacity_blocks
    return curve.capacity_for(measure, target * (1 - _ROUNDING))
