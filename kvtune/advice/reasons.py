"""Why a tier got its policy, in sentences that quote the trials behind them."""

from kvtune.advice.plans import Plan, Trials
from kvtune.advice.search import policy_variants
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement
from kvtune.records.common import Notice


def reasons_for(trials: Trials, plan: Plan, level: int, min_gain: float) -> list[str]:
    reasons = [_policy_reason(trials, plan, level, min_gain)]
    if level:
        reasons.append(_placement_reason(trials, plan, level))
    return reasons


def tier_warnings(trials: Trials, plan: Plan) -> list[Notice]:
    warnings = []
    for level, tier in enumerate(trials[plan].result.tiers):
        name = tier.tier.upper()
        if not tier.filled:
            message = f"{name} never fills: the trace is too short to judge its policy or size."
            warnings.append(Notice("never_fills", message))
        above = Plan(plan.names[:level], plan.tiers[:level])
        mirrors = tier.placement is Placement.WRITE_THROUGH
        if mirrors and tier.capacity_blocks <= above.joint_capacity_blocks:
            message = (
                f"{name} is no larger than what lies above it, so as a write-through tier it "
                "mostly holds copies. Make it larger, or exclusive."
            )
            warnings.append(Notice("mirror_too_small", message))
        if level and (gain := trials.gain(plan.without(level), over=plan)) > 0:
            message = f"{name} is slower than recomputing: go without it, and save {gain:.1%}."
            warnings.append(Notice("tier_too_slow", message))
    return warnings


def _policy_reason(trials: Trials, plan: Plan, level: int, min_gain: float) -> str:
    if not trials[plan].result.tiers[level].filled:
        return "It never fills, so every policy does the same and the trace can't judge them."
    chosen = plan.tiers[level].policy
    with_lru = plan.changed(level, policy=PolicySpec.parse("lru"))
    if plan != with_lru:
        return (
            f"{chosen.text} ({chosen.info.summary.lower()}) takes "
            f"{_against(trials, plan, with_lru)} prefill time than lru here."
        )
    rivals = [variant for variant in policy_variants(trials, plan, level) if variant != plan]
    trials.run(rivals)
    rival = min(rivals, key=trials.time_s)
    short = f", short of --min-gain ({min_gain:.1%})" if trials.gain(rival, plan) > 0 else ""
    return (
        f"lru stays: the best of {len(rivals)} other policies, {rival.tiers[level].policy.text}, "
        f"takes {_against(trials, rival, plan)} prefill time{short}."
    )


def _placement_reason(trials: Trials, plan: Plan, level: int) -> str:
    if plan.tiers[level].placement is Placement.EXCLUSIVE:
        mirrored = plan.changed(level, placement=Placement.WRITE_THROUGH)
        return (
            "Exclusive (holding only what the tier above evicts) takes "
            f"{_against(trials, plan, mirrored)} prefill time than write-through."
        )
    exclusive = plan.changed(level, placement=Placement.EXCLUSIVE)
    return f"Write-through stays: exclusive takes {_against(trials, exclusive, plan)} prefill time."


def _against(trials: Trials, plan: Plan, other: Plan) -> str:
    gain = trials.gain(plan, over=other)
    return "the same" if abs(gain) < 5e-4 else f"{abs(gain):.1%} {'less' if gain > 0 else 'more'}"
