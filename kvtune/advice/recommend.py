"""`recommend`: one policy per tier, from replays of the whole hierarchy."""

from collections.abc import Mapping

from msgspec.structs import asdict

from kvtune.advice.reasons import reasons_for, tier_warnings
from kvtune.advice.search import Search
from kvtune.advice.trials import Trials
from kvtune.analysis.accounting import Accounting
from kvtune.analysis.caveats import base_settings, base_warnings, model_summary
from kvtune.deployment.cost import CostModel
from kvtune.errors import InputError
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule
from kvtune.records.common import Settings
from kvtune.records.recommendation import Headroom, Recommendation, TierAdvice
from kvtune.replay.lru_equivalent import LruEquivalent
from kvtune.replay.plan import Plan
from kvtune.replay.simulation import TierSpec
from kvtune.replay.sweep import Sweeper
from kvtune.traces.trace import Trace
from kvtune.units import Size, format_bytes

DEFAULT_MIN_GAIN = 0.01


def recommend(
    trace: Trace,
    cost: CostModel,
    sizes: Mapping[str, Size],
    *,
    hit_rule: HitRule = HitRule.PREFIX,
    min_gain: float = DEFAULT_MIN_GAIN,
    sweeper: Sweeper | None = None,
) -> Recommendation:
    """`sizes` has the tiers by name. HBM is estimated from the GPU where it is absent."""
    if not 0 <= min_gain <= 1:
        raise InputError(f"--min-gain is {min_gain}, but is a share of prefill time. Try 0.01.")
    replica = cost.replica
    accounting = Accounting(trace, replica)
    warnings = [*base_warnings(accounting), *cost.warnings()]
    if "hbm" not in sizes:
        hbm_bytes = replica.hbm_for_kv_bytes()
        sizes = {"hbm": Size(hbm_bytes, "bytes", format_bytes(hbm_bytes)), **sizes}
        warnings.append(replica.hbm_estimate_notice())
    capacities = {name: accounting.blocks_in(size) for name, size in sizes.items()}
    warnings += replica.overfull_notices(accounting.bytes_in(capacities["hbm"]) or 0)
    lru = PolicySpec.parse("lru")
    default = Plan(tuple(sizes), tuple(TierSpec(lru, blocks) for blocks in capacities.values()))

    trials = Trials(accounting, cost, hit_rule, sweeper or Sweeper())
    search = Search(trials, default, min_gain)
    plan = search.best_plan()
    advice = [
        TierAdvice(
            **asdict(tier),
            granularity=search.granularity(plan, level)[0] if tier.filled else None,
            reasons=reasons_for(search, plan, level),
        )
        for level, tier in enumerate(trials[plan].result.tiers)
    ]
    others = sorted((other for other in trials.done if other != plan), key=trials.time_s)
    uncached_s = cost.compute_time_s(trace.input_tokens, accounting.prompt_cost).sum()
    settings: Settings = {f"{name}_blocks": blocks for name, blocks in capacities.items()}
    settings |= {"hit_rule": hit_rule, "min_gain": min_gain}
    return Recommendation(
        command="recommend",
        settings=base_settings(accounting) | replica.settings() | cost.settings() | settings,
        warnings=warnings + tier_warnings(trials, plan),
        trace=trace.summary(),
        model=model_summary(accounting),
        tiers=advice,
        recommended=trials[plan].result,
        default=trials[default].result,
        gain_ratio=trials.gain(plan, over=default),
        lru_equivalent_bytes=_lru_equivalent_bytes(trials, plan),
        uncached_prefill_time_s=float(uncached_s),
        headroom=_headroom(trials, plan.joint_capacity_blocks),
        alternatives=[trials[other].result for other in others],
        engine_args=[],
        gates=[],
    )


def _lru_equivalent_bytes(trials: Trials, plan: Plan) -> int | None:
    accounting = trials.accounting
    saved_cost = trials[plan].result.compute_saved_ratio * accounting.prompt_cost.sum()
    blocks = LruEquivalent(accounting, 0).blocks_for(saved_cost, plan.joint_capacity_blocks)
    return None if blocks is None else accounting.bytes_in(blocks)


def _headroom(trials: Trials, capacity_blocks: int) -> Headroom:
    oracle = trials[Plan(("hbm",), (TierSpec(PolicySpec.parse("belady"), capacity_blocks),))].result
    (tier,) = oracle.tiers
    return Headroom(
        capacity_blocks=capacity_blocks,
        capacity_bytes=tier.capacity_bytes,
        hit_blocks=tier.hit_tokens // trials.accounting.trace.block_tokens,
        hit_tokens=tier.hit_tokens,
        token_hit_ratio=oracle.token_hit_ratio,
        compute_saved_ratio=oracle.compute_saved_ratio,
        prefill_time_s=oracle.prefill_time_s,
    )
