"""Choose sizes on the LRU curve, then state only what a replay of each gives."""

from dataclasses import replace

from msgspec.structs import asdict

from kvtune.advice.sizing.additions import TIERS, Candidate
from kvtune.advice.sizing.curve import SizeCurve, down_to, smallest_with
from kvtune.advice.sizing.daily import Daily
from kvtune.advice.sizing.target import size_for_target
from kvtune.advice.trials import Trials
from kvtune.analysis.accounting import share
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.records.sizing import (
    KNEE_SHARE,
    Fp8Gain,
    Savings,
    Sizing,
    SizingGoals,
    TierKnee,
    TierWorth,
)


def size_up(
    trials: Trials, engine: Engine, plan: Plan, default: Plan, goals: SizingGoals
) -> Sizing:
    """`plan` is the recommendation, and `default` the engine's own for the same tiers."""
    curve = SizeCurve(trials)
    duration_s = float(trials.accounting.trace.arrival_s[-1])
    daily = Daily(duration_s, trials.cost, goals) if duration_s > 0 else None
    at_knees = [_at_knee(curve, down_to(default, n), goals) for n in range(len(default.tiers))]
    candidates = [
        Candidate(curve, engine, default, tier, daily, goals.min_gain)
        for tier in TIERS
        if tier not in default.names
    ]
    in_fp8 = _in_fp8(trials, plan)
    wanted = (plan, *at_knees, *(candidate.plan for candidate in candidates), in_fp8)
    trials.run(other for other in wanted if isinstance(other, Plan))
    knees = [
        TierKnee(
            tier=default.names[level],
            given_bytes=trials[default].result.tiers[level].capacity_bytes,
            knee=curve.replayed(at_knee, level) if at_knee else None,
        )
        for level, at_knee in enumerate(at_knees)
    ]
    hit_ratio = goals.target_hit_ratio
    return Sizing(
        goals=goals,
        duration_s=duration_s,
        knees=knees,
        target=size_for_target(curve, engine, plan, default, hit_ratio) if hit_ratio else None,
        additions=[candidate.addition() for candidate in candidates],
        fp8=_fp8_gain(trials, plan, in_fp8) if in_fp8 else None,
        ssd_wear=daily.ssd_wear(trials[plan].result) if daily else None,
        savings=_savings(curve, daily, plan, default) if daily else None,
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


def _fp8_bytes_per_token(trials: Trials) -> int:
    return replace(trials.cost.replica, kv_dtype="fp8").kv_bytes_per_token


def _in_fp8(trials: Trials, plan: Plan) -> Plan | None:
    """The plan with as many blocks as its bytes would hold, if that is more."""
    now_bytes, fp8_bytes = trials.cost.replica.kv_bytes_per_token, _fp8_bytes_per_token(trials)
    if fp8_bytes >= now_bytes:
        return None
    for level, tier in enumerate(plan.tiers):
        plan = plan.changed(level, capacity_blocks=tier.capacity_blocks * now_bytes // fp8_bytes)
    return plan


def _fp8_gain(trials: Trials, plan: Plan, in_fp8: Plan) -> Fp8Gain:
    now_bytes, fp8_bytes = trials.cost.replica.kv_bytes_per_token, _fp8_bytes_per_token(trials)
    result = trials[in_fp8].result
    # The replay was priced at today's bytes a token. Chunk latencies don't shrink.
    spared_s = sum(
        tier.hit_tokens * (now_bytes - fp8_bytes) / trials.cost.links[tier.tier].bytes_per_s
        for tier in result.tiers[1:]
    )
    time_s = result.prefill_time_s - spared_s
    return Fp8Gain(
        capacity_factor=now_bytes / fp8_bytes,
        token_hit_ratio=result.token_hit_ratio,
        prefill_time_s=time_s,
        load_time_s=sum(tier.load_time_s for tier in result.tiers) - spared_s,
        gain_ratio=share(trials.time_s(plan) - time_s, trials.time_s(plan)),
    )


def _savings(curve: SizeCurve, daily: Daily, plan: Plan, default: Plan) -> Savings:
    time_s = curve.trials.time_s(plan)
    vs_default_s, vs_no_cache_s = curve.trials.time_s(default) - time_s, curve.uncached_s - time_s
    return Savings(
        gpu_hours_per_day_vs_default=daily.gpu_hours(vs_default_s),
        gpu_hours_per_day_vs_no_cache=daily.gpu_hours(vs_no_cache_s),
        money_per_day_vs_default=daily.money(vs_default_s),
        money_per_day_vs_no_cache=daily.money(vs_no_cache_s),
        tiers=_tier_worths(curve, daily, plan),
        busy_replicas=time_s / daily.duration_s,
    )


def _tier_worths(curve: SizeCurve, daily: Daily, plan: Plan) -> list[TierWorth]:
    """Each lower tier is held against those above it, so that HBM's savings can't hide its cost."""
    if daily.goals.gpu_price_per_hour is None:
        return []
    trials, parts = curve.trials, [down_to(plan, level) for level in range(len(plan.tiers))]
    trials.run(parts)
    worths = []
    for level, tier in enumerate(trials[plan].result.tiers[1:], start=1):
        saved_s = trials.time_s(parts[level - 1]) - trials.time_s(parts[level])
        if worth := daily.worth(tier.tier, tier.capacity_bytes, saved_s):
            worths.append(TierWorth(tier=tier.tier, **asdict(worth)))
    return worths
