"""A policy's result in an operator's terms: the memory that LRU needs to do as well."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.lru_curve import LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.cache.plan import TierSpec

_ROUNDING = 1e-12  # a replay and the curve add the same costs in different orders


@dataclass(frozen=True)
class LruEquivalent:
    """Compares compute saved, or hits without a model, from `first_request` on."""

    accounting: Accounting
    first_request: int

    def capacity_blocks(self, spec: TierSpec, hit_blocks: int, saved_cost: float) -> int | None:
        if spec.policy.info.name == "lru" and not spec.policy.arguments:
            return spec.capacity_blocks
        target = saved_cost if self.accounting.replica else hit_blocks
        return self.blocks_for(target, spec.capacity_blocks)

    def blocks_for(self, target: float, capacity_blocks: int) -> int | None:
        """Return `capacity_blocks` on a tie, else the least that is enough, if any is."""
        same_size = min(capacity_blocks, self._curve.saturation_blocks)
        if math.isclose(self._measure(same_size), target, rel_tol=_ROUNDING):
            return capacity_blocks
        return self._curve.capacity_for(self._measure, target * (1 - _ROUNDING))

    @cached_property
    def _curve(self) -> LruCurve:
        return LruCurve(self.accounting, find_reuses(self.accounting.trace), self.first_request)

    @cached_property
    def _measure(self) -> Callable[[int], float]:
        return cache(self._curve.saved_cost if self.accounting.replica else self._curve.hit_blocks)
