"""`recommend`: one policy per tier, from replays of the whole hierarchy."""

from dataclasses import replace

from msgspec.structs import asdict

from kvtune.advice.confidence import Judge
from kvtune.advice.gates import check_gates
from kvtune.advice.load import Traffic, traffic_of_one_replica
from kvtune.advice.principles import QUICK_DEMOTION
from kvtune.advice.question import Question
from kvtune.advice.reasons import reasons_for
from kvtune.advice.search import Search
from kvtune.advice.sizing import size_up
from kvtune.advice.tier_warnings import tier_warnings
from kvtune.advice.trials import Trials
from kvtune.advice.unrestricted import OpenSearch, Unrestricted, unrestricted_gain
from kvtune.analysis.accounting import Accounting, share
from kvtune.analysis.caveats import base_settings, base_warnings, model_summary
from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines.engine import Engine
from kvtune.engines.registry import engine_named
from kvtune.errors import InputError
from kvtune.models.cost import CostModel
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import EngineName, Objective, Placement
from kvtune.records.common import Settings
from kvtune.records.recommendation import Headroom, Recommendation, TierAdvice
from kvtune.sim.lru_equivalent import LruEquivalent
from kvtune.sim.sweep import Sweeper
from kvtune.traces.lengths_only import require_ids
from kvtune.traces.trace import Trace
from kvtune.units import Size, format_bytes

# Almost every recommendation comes to replay these, after the engine's own.
LATE_POLICIES = ("forecast", QUICK_DEMOTION[0], "belady")


def recommend(
    trace: Trace, cost: CostModel, question: Question, sweeper: Sweeper | None = None
) -> Recommendation:
    require_ids(trace, "recommend")
    shares_offload = question.engine in (EngineName.VLLM, EngineName.LMCACHE)
    replica, sizes = replace(cost.replica, ranks_share_offload=shares_offload), question.sizes
    cost = replace(cost, replica=replica)
    accounting = Accounting(trace, replica)
    warnings = [*base_warnings(accounting), *cost.warnings()]
    if "hbm" not in sizes:
        hbm_bytes = replica.hbm_for_kv_bytes()
        sizes = {"hbm": Size(hbm_bytes, "bytes", format_bytes(hbm_bytes)), **sizes}
        warnings.append(replica.hbm_estimate_notice())
    capacities = {name: accounting.blocks_in(size, name) for name, size in sizes.items()}
    warnings += replica.overfull_notices(accounting.bytes_in(capacities["hbm"]) or 0)

    is_open = question.engine is EngineName.ANY
    engine = (
        Unrestricted(replica, trace.block_tokens)
        if is_open
        else engine_named(question.engine, replica, trace.block_tokens)
    )
    default = _accepted(engine, engine.default_plan(capacities), "")
    running = _running_plan(engine, default, question)
    traffic = Traffic(trace)
    if not question.ignore_load:
        traffic = traffic_of_one_replica(
            trace, cost, capacities, question.replicas, question.router
        )
    trace, accounting = traffic.trace, Accounting(traffic.trace, replica)
    warnings += traffic.warnings
    trials = Trials(accounting, cost, question.hit_rule, sweeper or Sweeper(), traffic.ends_before)
    judge = Judge(trials, question.objective)
    search = (OpenSearch if is_open else Search)(judge, engine, default, question.min_gain)
    plan = search.best_plan()
    if question.running and judge.whole_gain(running, over=plan) > 0:
        plan = running

    advice = [_advice(search, plan, level) for level in range(len(plan.tiers))]
    others = [other for other in trials.done if other != plan]
    launch = None if is_open else engine.launch(plan)
    duration_s = float(trace.arrival_s[-1])
    write_rates = {tier.tier: share(tier.written_bytes, duration_s) for tier in advice}
    warnings += tier_warnings(trials, plan, default) + engine.caveats(plan, write_rates)
    uncached_s = cost.compute_time_s(trace.input_tokens, accounting.prompt_cost).sum()
    settings: Settings = {f"{name}_blocks": blocks for name, blocks in capacities.items()}
    settings |= question.settings() | {"tuning_requests": judge.tuning_requests}
    report = Recommendation(
        command="recommend",
        settings=base_settings(accounting) | replica.settings() | cost.settings() | settings,
        warnings=warnings,
        trace=trace.summary(),
        model=model_summary(accounting),
        tiers=advice,
        recommended=trials[plan].result,
        default=trials[default].result,
        running=trials[running].result if question.running else None,
        gain_ratio=trials.gain(plan, over=default),
        gains=[judge.gain(plan, default, objective) for objective in Objective],
        regret_ratio=max(0.0, judge.whole_gain(plan, over=running)),
        unrestricted_gain_ratio=None if is_open else unrestricted_gain(search, plan),
        lru_equivalent_bytes=_lru_equivalent_bytes(trials, plan),
        uncached_prefill_time_s=float(uncached_s),
        headroom=_headroom(trials, plan.joint_capacity_blocks),
        alternatives=[trials[other].result for other in sorted(others, key=trials.time_s)],
        sizing=size_up(trials, engine, plan, default, question.goals),
        engine_args=launch.args if launch else [],
        launch=launch,
        gates=[],
        load=traffic.load,
    )
    report.gates = check_gates(report, question.limits)
    return report


def _accepted(engine: Engine, plan: Plan, source: str) -> Plan:
    if refusal := engine.refusal(plan):
        raise InputError(f"{source}{refusal}")
    return plan


def _running_plan(engine: Engine, default: Plan, question: Question) -> Plan:
    """The default, but for the policies and placements that were stated."""
    plan = default
    for tier, stated in question.running.items():
        level = plan.names.index(tier)
        for word in stated.split():
            if level and word in list(Placement):
                plan = plan.changed(level, placement=Placement(word))
            else:
                changed = plan.with_policy(level, word)
                # One flag of an engine may set several tiers.
                accepted = (
                    v
                    for v in engine.variants(plan, level)
                    if v.tiers[level] == changed.tiers[level]
                )
                plan = next(accepted, changed)
    return _accepted(engine, plan, "--running: ")


def _advice(search: Search, plan: Plan, level: int) -> TierAdvice:
    tier, granularity = search.trials[plan].result.tiers[level], None
    if isinstance(search, OpenSearch) and tier.filled:
        granularity, _ = search.granularity(plan, level)
    reasons = reasons_for(search, plan, level)
    return TierAdvice(**asdict(tier), granularity=granularity, reasons=reasons)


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
