"""Why a tier got its policy, in sentences that quote the trials behind them."""

from collections.abc import Sequence

from kvtune.advice.principles import CROWDING_RATIO, QUICK_DEMOTION
from kvtune.advice.search import Search
from kvtune.advice.trials import Trials
from kvtune.records.choices import HitRule, Placement
from kvtune.records.common import Notice
from kvtune.replay.plan import Plan
from kvtune.units import format_bytes

_UNITS = {
    "conversation": "whole conversations",
    "node": "whole radix nodes",
    "chunk": "chunks of 4,096 tokens",
}


def reasons_for(search: Search, plan: Plan, level: int) -> list[str]:
    """The choice first, then the evidence for each of the other principles."""
    if search.trials[plan].result.tiers[level].filled:
        explain = (_baseline, _quick_demotion, _compute_awareness, _granularity, _traffic)
        reasons = [reason for why in explain if (reason := why(search, plan, level))]
    else:
        reasons = ["It never fills, so the trace can't judge what it should evict."]
    return [*reasons, _placement_reason(search.trials, plan, level)] if level else reasons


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


def _baseline(search: Search, plan: Plan, level: int) -> str:
    trials, chosen = search.trials, plan.tiers[level].policy
    with_lru = plan.with_policy(level, "lru")
    if plan != with_lru:
        return f"{chosen.text} takes {_against(trials, plan, with_lru)} prefill time than lru here."
    rivals = [variant for variant in search.policy_variants(plan, level) if variant != plan]
    trials.run(rivals)
    rival = min(rivals, key=trials.time_s)
    short = f", short of --min-gain ({search.min_gain:.1%})" if trials.gain(rival, plan) > 0 else ""
    return (
        f"lru stays: the best of {len(rivals)} other policies, {rival.tiers[level].policy.text}, "
        f"takes {_against(trials, rival, plan)} prefill time{short}."
    )


def _quick_demotion(search: Search, plan: Plan, level: int) -> str:
    crowding = search.principles.crowding(search.lru_written_blocks(plan, level))
    evidence = f"{crowding:.1%} of what LRU writes here is used once"
    if crowding < CROWDING_RATIO:
        return f"Quick demotion isn't tried: only {evidence}."
    return f"Quick demotion: {evidence}; {_best_of(search.trials, plan, level, QUICK_DEMOTION)}."


def _compute_awareness(search: Search, plan: Plan, level: int) -> str:
    principles = search.principles
    evidence = f"a typical prompt's last block costs {principles.depth_cost_factor:.2f}x its first"
    if not principles.compute_aware:
        return f"Depth hardly matters: {evidence}."
    holes = "allows holes" if principles.hit_rule is HitRule.ANY else "rules out holes"
    best = _best_of(search.trials, plan, level, principles.compute_aware)
    return f"Depth matters: {evidence}. The hit rule {holes}; {best}."


def _granularity(search: Search, plan: Plan, level: int) -> str:
    unit, loss = search.granularity(plan, level)
    if unit == "block":
        return "Evict single blocks: even chunks of 4,096 tokens cost LRU time here."
    return f"Evicting {_UNITS[unit]} would cost LRU {loss:.1%} of prefill time, with less metadata."


def _traffic(search: Search, plan: Plan, level: int) -> str | None:
    policy, trials = plan.tiers[level].policy, search.trials
    tuned = {"min_return", "headroom"} & dict(policy.arguments).keys()
    if not tuned:
        return None
    kept = [part for part in policy.text.split(":") if part.partition("=")[0] not in tuned]
    plain, tiers = (
        trials[plan.with_policy(level, ":".join(kept))].result.tiers,
        trials[plan].result.tiers,
    )
    effects = []
    if "min_return" in tuned:
        before, after = (format_bytes(result[level].written_bytes) for result in (plain, tiers))
        effects.append(f"Refusing unlikely returns cuts writes from {before} to {after}.")
    if "headroom" in tuned:
        waits = [result[level + 1].waited_demotions for result in (plain, tiers)]
        effects.append(
            f"Demoting early cuts requests waiting for room from {waits[0]:,} to {waits[1]:,}."
        )
    return " ".join(effects)


def _best_of(trials: Trials, plan: Plan, level: int, policies: Sequence[str]) -> str:
    variants = [plan.with_policy(level, policy) for policy in policies]
    trials.run(variants)
    best = min(variants, key=trials.time_s)
    change = _against(trials, best, plan.with_policy(level, "lru"))
    return f"{best.tiers[level].policy.text} takes {change} time"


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
