"""Choose sizes on the LRU curve, then state only what a trial of each gives."""

from dataclasses import replace

from msgspec.structs import asdict

from kvtune.advice.sizing.additions import ExtraTier
from kvtune.advice.sizing.curve import SizeCurve, smallest_with
from kvtune.advice.sizing.daily import Daily
from kvtune.advice.sizing.target import size_for_target
from kvtune.analysis.accounting import share
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.records.media import OWN_MEDIA
from kvtune.records.recommendation import PlanResult
from kvtune.records.sizing import (
    KNEE_SHARE,
    Addition,
    Fp8Gain,
    Savings,
    Sizing,
    SizingGoals,
    TierKnee,
    TierWorth,
)


def size_up(curve: SizeCurve, engine: Engine, plan: Plan, goals: SizingGoals) -> Sizing:
    """`plan` is the recommendation. Sizes are tried with the engine's default policies."""
    trials, default = curve.trials, curve.trials.base.plan
    duration_s = float(curve.accounting.trace.arrival_s[-1])
    daily = Daily(duration_s, curve.cost, goals) if duration_s > 0 else None
    at_knees = [
        _at_knee(curve, default.down_to(level), goals) if name in plan.names else None
        for level, name in enumerate(default.names)
    ]
    extra_tiers = [
        ExtraTier(curve, engine, tier.value, daily, goals.min_gain)
        for tier in OWN_MEDIA
        if tier not in default.names
    ]
    in_fp8 = replace(trials.base, plan=plan).in_fp8()
    in_fp8 = in_fp8 if in_fp8 and trials.can_run(in_fp8) else None
    is_priced = daily and goals.gpu_price_per_hour is not None
    upper_parts = [plan.down_to(level) for level in range(len(plan.tiers) if is_priced else 0)]
    wanted = (plan, in_fp8, *upper_parts, *at_knees, *(each.plan for each in extra_tiers))
    trials.run(each for each in wanted if each and not isinstance(each, Addition))
    knees = [
        TierKnee(given.tier, given.capacity_bytes, curve.tried(at_knee, level) if at_knee else None)
        for level, (given, at_knee) in enumerate(
            zip(trials[default].result.tiers, at_knees, strict=True)
        )
    ]
    hit_ratio, result = goals.target_hit_ratio, trials[plan].result
    return Sizing(
        goals=goals,
        duration_s=duration_s,
        knees=knees,
        target=size_for_target(curve, engine, plan, hit_ratio) if hit_ratio else None,
        additions=[tier.addition() for tier in extra_tiers],
        fp8=_fp8_gain(result, trials[in_fp8].result) if in_fp8 else None,
        ssd_wear=daily.ssd_wear(result) if daily else None,
        savings=_savings(curve, daily, plan, upper_parts) if daily else None,
        lru_curve=curve.points(default),
    )


def _at_knee(curve: SizeCurve, plan: Plan, goals: SizingGoals) -> Plan | None:
    """The plan with its last tier at the knee, if any size of that tier is worth having."""
    level = len(plan.tiers) - 1
    saving_s, sizes_blocks = curve.saving_s(plan, level), curve.sizes_blocks(plan, level)
    most_s = max(map(saving_s, sizes_blocks))
    if most_s <= 0 or most_s < goals.min_gain * curve.time_s(plan.without(level)):
        return None
    return plan.changed(level, capacity_blocks=smallest_with(KNEE_SHARE, saving_s, sizes_blocks))


def _fp8_gain(now: PlanResult, in_fp8: PlanResult) -> Fp8Gain:
    return Fp8Gain(
        capacity_factor=in_fp8.tiers[0].capacity_blocks / now.tiers[0].capacity_blocks,
        token_hit_ratio=in_fp8.token_hit_ratio,
        prefill_time_s=in_fp8.prefill_time_s,
        load_time_s=sum(tier.load_time_s for tier in in_fp8.tiers),
        gain_ratio=share(now.prefill_time_s - in_fp8.prefill_time_s, now.prefill_time_s),
    )


def _savings(curve: SizeCurve, daily: Daily, plan: Plan, upper_parts: list[Plan]) -> Savings:
    """Each lower tier is held against those above it, so that HBM's savings can't hide its cost."""
    trials = curve.trials
    gpu_s, default_s = (trials[each].result.gpu_time_s for each in (plan, trials.base.plan))
    parts_s = [trials[part].result.gpu_time_s for part in upper_parts]
    lower = zip(trials[plan].result.tiers[1:], parts_s, parts_s[1:], strict=False)
    each = replace(trials.base, plan=plan.per_replica(curve.replicas))
    own_bytes = each.tier_bytes(curve.accounting.trace.block_tokens)
    return Savings(
        gpu_hours_per_day_vs_default=daily.gpu_hours_saved(default_s, gpu_s),
        gpu_hours_per_day_vs_no_cache=daily.gpu_hours_saved(curve.uncached_s, gpu_s),
        money_per_day_vs_default=daily.money_saved(default_s, gpu_s),
        money_per_day_vs_no_cache=daily.money_saved(curve.uncached_s, gpu_s),
        tiers=[
            TierWorth(tier=tier.tier, **asdict(worth))
            for tier, before_s, after_s in lower
            if (worth := daily.worth(tier.tier, own_bytes[tier.tier], before_s, after_s))
        ],
        busy_replicas=gpu_s / daily.duration_s,
    )
