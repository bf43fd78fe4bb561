"""`simulate`: each router's run, what would cure the first, and the allocators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec.structs import asdict

from kvtune.advice.diagnosis import find_backlogs, waits_for_loads
from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.simulate.caveats import link_notice, rejection_notices, short_trace_notices
from kvtune.advice.simulate.max_load import find_max_load
from kvtune.advice.simulate.remedies import Change, changes_to
from kvtune.advice.simulate.results import router_result, service_of
from kvtune.analysis.caveats import trace_warnings
from kvtune.errors import InputError
from kvtune.records.choices import HitRule, RouterName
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
    gpu_price_per_hour: float | None = None
    max_model_len: int | None = None


def simulate(trace: Trace, fleet: FleetSpec, study: Study, sweeper: Sweeper) -> SimulationReport:
    target_s, price = study.ttft_target_s, study.gpu_price_per_hour
    if target_s is not None and not trace.arrival_s[-1]:
        raise InputError("all requests arrive at once, so there is no rate for --ttft-target.")
    deployment, _, notices = fleet.deploy(trace)
    paged = in_pages(trace, deployment.page_tokens, deployment.hybrid)
    pooled = deployment.in_pages(trace.block_tokens)

    def run(report: Report, requests: Trace, on: Deployment) -> FleetRun:
        sweeper.on_planned(1)
        return run_fleet(requests, on, report)

    def result_for(router: RouterName, report: Report) -> tuple[RouterResult, bool]:
        done = run(report, trace, replace(deployment, router=router))
        load = None if target_s is None else find_max_load(done, target_s, partial(run, report))
        return router_result(done, price, load), waits_for_loads(done)

    def remedy_by(change: Change, report: Report) -> Remedy:
        done = run(report, trace, change.deployment)
        service = service_of(done, find_backlogs(done), price)
        return Remedy(**asdict(service), remedy=change.name, options=change.options)

    runs = list(sweeper.map(result_for, dict.fromkeys([fleet.router, *study.other_routers])))
    results = [result for result, _ in runs]
    is_ailing = results[0].backlogs or (target_s is not None and results[0].ttft_p90_s > target_s)
    remedies = list(sweeper.map(remedy_by, changes_to(fleet, trace) if is_ailing else ()))

    max_tokens = study.max_model_len or 1 << int(paged.kept_tokens.max() - 1).bit_length()
    settings = trace.origin.settings | deployment.settings() | {"engine": fleet.engine}
    for name, tier in pooled.plan.by_name.items():
        pages = tier.capacity_blocks * deployment.block_tokens // deployment.page_tokens
        settings |= {f"{name}_pages": pages, f"{name}_policy": tier.policy.text}
    settings |= {
        "ttft_target_s": target_s,
        "gpu_price_per_hour": price,
        "max_model_len": max_tokens,
    }
    warnings = trace_warnings(trace, is_scheduled=True) + notices
    if (hybrid := deployment.hybrid) and trace.origin.has_ids:
        warnings += hybrid_notices(hybrid, trace, HitRule.PREFIX)
    warnings += rejection_notices(results[0], trace, deployment, remedies)
    warnings += short_trace_notices(results, trace, target_s)
    warnings += [link_notice(r) for r, is_link_bound in runs if is_link_bound and r.backlogs][:1]
    return SimulationReport(
        command="simulate",
        settings=settings,
        warnings=warnings,
        trace=trace.summary(),
        model=deployment.cost.replica.summary(),
        results=results,
        remedies=sorted(remedies, key=lambda remedy: remedy.ttft_p90_s),
        allocators=[] if hybrid else compare_allocators(paged, pooled.pool_tokens, max_tokens),
    )
