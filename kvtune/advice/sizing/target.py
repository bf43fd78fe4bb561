"""The smallest size that reaches a hit ratio."""

import math
from bisect import bisect_left

from kvtune.advice.sizing.additions import with_tier
from kvtune.advice.sizing.curve import SizeCurve
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.records.media import Medium
from kvtune.records.sizing import Target

# Pins and an engine's own rules cost hits that the curve counts. Each retry adds more room.
_MARGINS = (1.01, 1.1, 1.25)
_MOST_SHORTFALL = 1.25  # on a flat stretch of the curve, the shortfall says little
_ROUNDING = 1e-12


def size_for_target(curve: SizeCurve, engine: Engine, plan: Plan, hit_ratio: float) -> Target:
    trials, least_ratio = curve.trials, hit_ratio * (1 - _ROUNDING)
    ceiling = curve.hit_ratio(curve.saturation_blocks)
    met_by_plan = trials[plan].result.token_hit_ratio >= least_ratio

    def reach_for(ratio: float) -> int:
        return 1 + bisect_left(range(1, curve.saturation_blocks), ratio, key=curve.hit_ratio)

    if ceiling < least_ratio:
        return Target(hit_ratio, ceiling, met_by_plan, reached=False, tier=None, size=None)
    reach = needed = reach_for(least_ratio)
    sized = _with_reach(curve, engine, reach)
    for margin in _MARGINS:
        if (tried_ratio := trials[sized].result.token_hit_ratio) >= least_ratio:
            break
        shortfall = min(needed / reach_for(tried_ratio * (1 - _ROUNDING)), _MOST_SHORTFALL)
        reach = math.ceil(reach * shortfall * margin)
        sized = _with_reach(curve, engine, reach)
    size = curve.tried(sized, len(sized.tiers) - 1)
    reached = size.token_hit_ratio >= least_ratio
    return Target(hit_ratio, ceiling, met_by_plan, reached, sized.names[-1], size)


def _with_reach(curve: SizeCurve, engine: Engine, reach: int) -> Plan:
    """Shrink the first tier that is large enough, or else grow the last."""
    default = curve.trials.base.plan
    upper_parts = map(default.down_to, range(len(default.tiers)))
    plan = next((part for part in upper_parts if curve.reach_blocks(part) >= reach), default)
    if len(plan.tiers) == 1 and curve.reach_blocks(plan) < reach:
        # HBM comes with the GPU, so what can be bought is DRAM.
        with_dram = with_tier(engine, plan, Medium.DRAM, 2 * reach)
        if not isinstance(with_dram, str) and curve.trials.can_run(with_dram):
            plan = with_dram
    level = len(plan.tiers) - 1
    return plan.changed(level, capacity_blocks=curve.capacity_for_reach(plan, level, reach))
