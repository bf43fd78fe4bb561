"""The smallest size that reaches a hit ratio."""

import math

from kvtune.advice.sizing.additions import with_tier
from kvtune.advice.sizing.curve import SizeCurve, capacity_for_reach, down_to, reach_blocks
from kvtune.analysis.accounting import share
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.records.sizing import Target

# An engine's own rules cost hits that the curve counts. Each retry adds this much more room.
_MARGINS = (1.01, 1.1)
_MOST_SHORTFALL = 1.25  # on a flat stretch of the curve, the shortfall says little
_ROUNDING = 1e-12


def size_for_target(
    curve: SizeCurve, engine: Engine, plan: Plan, default: Plan, hit_ratio: float
) -> Target:
    trials, trace = curve.trials, curve.trials.accounting.trace
    least_ratio = hit_ratio * (1 - _ROUNDING)
    input_blocks = int(trace.input_tokens.sum()) / trace.block_tokens
    ceiling = share(curve.hit_blocks(curve.lru.saturation_blocks), input_blocks)
    met_by_plan = trials[plan].result.token_hit_ratio >= least_ratio

    def reach_for(ratio: float) -> int:
        return curve.lru.capacity_for(curve.hit_blocks, ratio * input_blocks) or 1

    if ceiling < least_ratio:
        return Target(hit_ratio, ceiling, met_by_plan, reached=False, tier=None, size=None)
    reach = needed = reach_for(least_ratio)
    sized = _with_reach(engine, default, reach)
    for margin in _MARGINS:
        if (replayed_ratio := trials[sized].result.token_hit_ratio) >= least_ratio:
            break
        shortfall = min(needed / reach_for(replayed_ratio * (1 - _ROUNDING)), _MOST_SHORTFALL)
        reach = math.ceil(reach * shortfall * margin)
        sized = _with_reach(engine, default, reach)
    size = curve.replayed(sized, len(sized.tiers) - 1)
    reached = size.token_hit_ratio >= least_ratio
    return Target(hit_ratio, ceiling, met_by_plan, reached, sized.names[-1], size)


def _with_reach(engine: Engine, default: Plan, reach: int) -> Plan:
    """Shrink the first tier that is large enough, or else grow the last."""
    upper_parts = (down_to(default, level) for level in range(len(default.tiers)))
    plan = next((part for part in upper_parts if reach_blocks(part) >= reach), default)
    if plan.names == ("hbm",) and reach_blocks(plan) < reach:
        # HBM comes with the GPU, so what can be bought is DRAM.
        with_dram = with_tier(engine, plan, "dram", 2 * reach)
        plan = plan if isinstance(with_dram, str) else with_dram
    level = len(plan.tiers) - 1
    return plan.changed(level, capacity_blocks=capacity_for_reach(plan, level, reach))
