"""`simulate`: each router's run, what would cure the first, and the allocators."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from msgspec.structs import asdict

from kvtune.advice.costs import cost_per_month, unpriced_notices
from kvtune.advice.diagnosis import find_backlogs, waits_for_loads
from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.latency import gate_of
from kvtune.advice.simulate.caveats import (
    lateness_notices,
    link_notice,
    rejection_notices,
    short_trace_notices,
)
from kvtune.advice.simulate.max_load import find_max_load
from kvtune.advice.simulate.remedies import Change, changes_to, helps, shortfall
from kvtune.advice.simulate.results import router_result, service_of
from kvtune.analysis.caveats import trace_warnings
from kvtune.errors import InputError
from kvtune.records.choices import HitRule, RouterName
from kvtune.records.common import Notice
from kvtune.records.latency import Goal
from kvtune.records.prices import Prices
from kvtune.records.recommendation import Gate
from kvtune.records.simulation import Remedy, RouterResult, SimulationReport
from kvtune.sim.allocators import compare_allocators
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.fleet_run import FleetRun
from kvtune.sim.hybrid_caveats import hybrid_notices
from kvtune.sim.paging import in_pages
from kvtune.sim.sweep import Report, Sweeper
from kvtune.traces.trace import Trace


@dataclass(frozen=True)
class Study:
    """What to find out about a fleet."""

    other_routers: Sequence[RouterName] = ()
    ttft_target_s: float | None = None
    prices: Prices = field(default_factory=Prices)
    max_model_len: int | None = None
    slo: Sequence[Goal] = ()
    is_gated: bool = False  # a plan's own goals are only reported


def simulate(trace: Trace, fleet: FleetSpec, study: Study, sweeper: Sweeper) -> SimulationReport:
    target_s, slo = study.ttft_target_s, study.slo
    if target_s is not None and not trace.arrival_s[-1]:
        raise InputError("all requests arrive at once, so there is no rate for --ttft-target.")
    deployment, _, notices, _ = fleet.deploy(trace)
    paged = in_pages(trace, deployment.page_tokens, deployment.hybrid)
    pooled = deployment.in_pages(trace.block_tokens)

    def run(report: Report, requests: Trace, on: Deployment) -> FleetRun:
        sweeper.on_planned(1)
        return run_fleet(requests, on, report)

    def cost_of(priced: Deployment) -> float | None:
        return cost_per_month(priced, trace.block_tokens, study.prices)

    def result_for(router: RouterName, report: Report) -> tuple[RouterResult, list[Notice]]:
        done = run(report, trace, replace(deployment, router=router))
        load = None if target_s is None else find_max_load(done, target_s, partial(run, report))
        result = router_result(done, cost_of(deployment), slo, load)
        is_link_bound = bool(result.backlogs) and waits_for_loads(done)
        return result, [link_notice(result)] * is_link_bound + lateness_notices(done)

    def remedy_by(change: Change, report: Report) -> Remedy:
        done = run(report, trace, change.deployment)
        service = service_of(done, find_backlogs(done), cost_of(change.deployment), slo)
        return Remedy(**asdict(service), remedy=change.name, options=change.options)

    runs = list(sweeper.map(result_for, dict.fromkeys([fleet.router, *study.other_routers])))
    results = [result for result, _ in runs]
    first = results[0]
    needs_remedy = first.backlogs or (target_s is not None and first.ttft_p90_s > target_s)
    needs_remedy = needs_remedy or not all(goal.met for goal in first.goals)
    changes = changes_to(fleet, deployment, trace, slo) if needs_remedy else ()
    tried = list(sweeper.map(remedy_by, changes))
    tried.sort(key=lambda change: shortfall(change, first))

    max_tokens = study.max_model_len or 1 << int(paged.kept_tokens.max() - 1).bit_length()
    settings = trace.origin.settings | deployment.settings() | {"engine": fleet.engine}
    for name, tier in pooled.plan.by_name.items():
        pages = tier.capacity_blocks * deployment.block_tokens // deployment.page_tokens
        settings |= {f"{name}_pages": pages, f"{name}_policy": tier.policy.text}
    pool_tokens = sum(side.replicas * side.pool_tokens for side in pooled.sides)
    settings["mean_hbm_tokens"] = pool_tokens // pooled.all_replicas
    settings |= asdict(study.prices) | {
        "slo": [goal.text for goal in slo],
        "ttft_target_s": target_s,
        "max_model_len": max_tokens,
    }
    warnings = trace_warnings(trace, is_scheduled=True) + notices
    if (hybrid := deployment.hybrid) and trace.origin.has_ids:
        warnings += hybrid_notices(hybrid, trace, HitRule.PREFIX)
    warnings += rejection_notices(first, trace, deployment, tried)
    warnings += short_trace_notices(results, trace, target_s)
    warnings += {each.code: each for _, of_run in runs[::-1] for each in of_run}.values()
    warnings += unpriced_notices(deployment, study.prices)
    return SimulationReport(
        command="simulate",
        settings=settings,
        warnings=warnings,
        trace=trace.summary(),
        model=deployment.cost.replica.summary(),
        results=results,
        remedies=[change for change in tried if helps(change, first)],
        unhelpful_changes=[change for change in tried if not helps(change, first)],
        gates=_gates(results) if study.is_gated else [],
        allocators=[] if hybrid else compare_allocators(paged, pooled.pool_tokens, max_tokens),
    )


def _gates(results: Sequence[RouterResult]) -> list[Gate]:
    return [
        gate_of(goal, f"With {result.router} routing", f":{result.router}" * (len(results) > 1))
        for result in results
        for goal in result.goals
    ]
