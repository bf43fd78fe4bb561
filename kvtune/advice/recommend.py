"""`recommend`: one policy per tier. Replay screens the candidates, and the fleet judges."""

from collections.abc import Iterator

from msgspec.structs import asdict

from kvtune.advice.confidence import Judge
from kvtune.advice.costs import cost_per_month
from kvtune.advice.fleet_spec import Deployed
from kvtune.advice.gates import check_gates
from kvtune.advice.last_turns import last_turn_notices
from kvtune.advice.launches import launches
from kvtune.advice.open_search import OpenSearch, unrestricted_gain
from kvtune.advice.principles import Principles
from kvtune.advice.prompt_hint import prompt_notices
from kvtune.advice.question import Question
from kvtune.advice.reasons import reasons_for
from kvtune.advice.search import Search
from kvtune.advice.sizing.curve import SizeCurve
from kvtune.advice.sizing.daily import per_day
from kvtune.advice.sizing.size_up import size_up
from kvtune.advice.tier_verdicts import drop_useless_tiers, tier_warnings, verdict_on
from kvtune.advice.trial_setup import set_up_trials
from kvtune.advice.trials import write_rates_of
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.caveats import trace_warnings
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.errors import InputError
from kvtune.records.choices import EngineName, Objective, Placement
from kvtune.records.common import Notice
from kvtune.records.recommendation import Load, Recommendation, TierAdvice
from kvtune.sim.deployment import scheduler_refusal
from kvtune.sim.hybrid_caveats import hybrid_notices
from kvtune.sim.sweep import Sweeper
from kvtune.traces.lengths_only import require_ids
from kvtune.traces.trace import Trace
from kvtune.units import format_duration

# What any engine's policies are compared with, once the search is over.
_YARDSTICKS = ("forecast", "belady")


def recommend(trace: Trace, question: Question, sweeper: Sweeper | None = None) -> Recommendation:
    require_ids(trace, "recommend")
    deployed, sweeper = question.fleet.deploy(trace), sweeper or Sweeper()
    with sweeper.compiling_ahead(_likely_plans(deployed)):
        return _recommend(trace, question, deployed, sweeper)


def _likely_plans(deployed: Deployed) -> list[Plan]:
    """Not the lower tiers' rivals: both processes would end up compiling those at once."""
    base, engine, *_ = deployed
    yardsticks = (base.plan.down_to(0).with_policy(0, policy) for policy in _YARDSTICKS)
    return [*engine.variants(base.plan, 0), *yardsticks]


def _recommend(
    trace: Trace, question: Question, deployed: Deployed, sweeper: Sweeper
) -> Recommendation:
    base, engine, notices, _ = deployed
    default, goals = base.plan, question.goals
    running = _running_plan(engine, default, question)
    setup = set_up_trials(trace, base, question, sweeper)
    trials, judge = setup.judged, Judge(setup.judged, question.objective)
    if setup.has_fleet and (refusal := scheduler_refusal(running)):
        raise InputError(f"--running: {refusal} Or add --ignore-load.")
    is_open = question.fleet.engine is EngineName.ANY
    principles = Principles(setup.accounting, question.hit_rule)
    search = (OpenSearch if is_open else Search)(
        judge, setup.screened, principles, engine, goals.min_gain
    )
    start, skipped = drop_useless_tiers(search, default)
    plan, outdone = drop_useless_tiers(search, search.best_plan(start))  # by better tiers above
    skipped += outdone
    if question.running and judge.whole_gain(running, over=plan) > 0:
        plan, skipped = running, []

    advice = [_advice(search, plan, level) for level in range(len(plan.tiers))]
    alternatives = trials.results_beside(plan)
    screened = setup.screened.results_beside(plan) if setup.has_fleet else []
    curve = SizeCurve(setup.accounting, trials, setup.least_pool_blocks)
    sizing = size_up(curve, engine, plan, goals)
    for tried, trial in trials.done.items():
        monthly = cost_per_month(trials.deployment(tried), trace.block_tokens, goals)
        trial.result.cost_per_day = per_day(monthly)

    (launch, decode_launch, router_launch), load = launches(deployed, plan), trials[plan].load
    write_rates = write_rates_of(trials[plan].result, base.replicas, sizing.duration_s)
    warnings = [*_overload_notices(load), *trace_warnings(trace, setup.has_fleet), *notices]
    warnings += [Notice(tier.code, f"Skip {tier.tier.upper()}. {tier.verdict}") for tier in skipped]
    if hybrid := base.serving.hybrid_setup(plan.tiers):
        warnings += hybrid_notices(hybrid, trace, question.hit_rule)
    warnings += (
        prompt_notices(Lineage.of(trace))
        + setup.notices
        + tier_warnings(search, plan)
        + last_turn_notices(search, plan)
        + engine.caveats(plan, write_rates)
    )
    settings = trace.origin.settings | base.settings() | question.settings()
    settings |= {f"{name}_blocks": blocks for name, blocks in default.capacities_blocks.items()}
    report = Recommendation(
        command="recommend",
        settings=settings | {"tuning_requests": judge.tuning_requests},
        warnings=warnings,
        trace=trace.summary(),
        model=base.cost.replica.summary(),
        tiers=advice,
        skipped_tiers=skipped,
        recommended=trials[plan].result,
        default=trials[default].result,
        running=trials[running].result if question.running else None,
        gain_ratio=trials.gain(plan, over=default),
        gains=[judge.gain(plan, default, objective) for objective in Objective],
        regret_ratio=max(0.0, judge.whole_gain(plan, over=running)),
        unrestricted_gain_ratio=None if is_open else unrestricted_gain(search, plan),
        lru_equivalent_bytes=curve.lru_equivalent_bytes(plan, setup.screened[plan].result),
        uncached_prefill_time_s=curve.uncached_s,
        headroom=setup.headroom(plan.per_replica(base.replicas).joint_capacity_blocks),
        alternatives=alternatives,
        screened=screened,
        sizing=sizing,
        engine_args=launch.args if launch else [],
        launch=launch,
        gates=[],
        load=load,
        decode_launch=decode_launch,
        router_launch=router_launch,
    )
    report.gates = check_gates(report, question.limits)
    return report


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
                variants = engine.variants(plan, level)  # one flag may set several tiers
                plan = next(
                    (v for v in variants if v.tiers[level] == changed.tiers[level]), changed
                )
    if refusal := engine.refusal(plan):
        raise InputError(f"--running: {refusal}")
    return plan


def _advice(search: Search, plan: Plan, level: int) -> TierAdvice:
    tier, granularity = search.trials[plan].result.tiers[level], None
    if isinstance(search, OpenSearch) and tier.filled:
        granularity, _ = search.granularity(plan, level)
    verdict, reasons = verdict_on(search, plan, level), reasons_for(search, plan, level)
    return TierAdvice(**asdict(tier), granularity=granularity, reasons=reasons, verdict=verdict)


def _overload_notices(load: Load | None) -> Iterator[Notice]:
    if load and load.overloaded:
        fleet = "one replica" if load.replicas == 1 else f"{load.replicas} replicas"
        yield Notice(
            "overloaded",
            f"This load is more than {fleet} can serve: requests queue, and p90 TTFT is "
            f"{format_duration(load.ttft_p90_s)}. If the trace is a larger fleet's, give its "
            "--replicas; `kvtune simulate` ranks remedies.",
        )
