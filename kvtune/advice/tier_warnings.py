"""Tiers that are useless, or that the trace can't judge."""

from kvtune.advice.trials import Trials
from kvtune.cache.plan import Plan
from kvtune.records.choices import Placement
from kvtune.records.common import Notice
from kvtune.units import GB


def tier_warnings(trials: Trials, plan: Plan, default: Plan) -> list[Notice]:
    warnings = []
    filled_by_default = {tier.tier for tier in trials[default].result.tiers if tier.filled}
    for level, tier in enumerate(trials[plan].result.tiers):
        name = tier.tier.upper()
        if not tier.filled and tier.tier not in filled_by_default:
            message = f"{name} never fills: the trace is too short to judge its policy or size."
            warnings.append(Notice("never_fills", message))
        above = Plan(plan.names[:level], plan.tiers[:level])
        mirrors = tier.placement is Placement.WRITE_THROUGH
        if mirrors and tier.capacity_blocks <= above.joint_capacity_blocks:
            message = (
                f"{name} is no larger than what lies above it, so as a write-through tier it "
                "mostly holds copies. Make it larger."
            )
            warnings.append(Notice("mirror_too_small", message))
    for level, name in enumerate(default.names):
        if level and (gain := trials.gain(default.without(level), over=default)) > 0:
            message = (
                f"Loading from {name.upper()} at {_rate(trials.cost.links[name].bytes_per_s)} is "
                f"slower than recomputing: go without it, and save {gain:.1%} of the default's "
                f"prefill time.{_break_even(trials, default) if name == 'ssd' else ''}"
            )
            warnings.append(Notice("tier_too_slow", message))
    return warnings


def _break_even(trials: Trials, default: Plan) -> str:
    """The SSD bandwidth at which its loads would take as long as the compute that they save."""
    load_s, link = trials[default].result.tiers[-1].load_time_s, trials.cost.links["ssd"]
    saved_s = trials.time_s(default.without(-1)) - (trials.time_s(default) - load_s)
    if saved_s <= 0:
        return ""
    needed = _rate(link.bytes_per_s * load_s / saved_s)
    return f" It would pay from about {needed} a replica: give your drives' --ssd-bandwidth."


def _rate(bytes_per_s: float) -> str:
    return f"{bytes_per_s / GB:.3g} GB/s"
