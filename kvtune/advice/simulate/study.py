"""`simulate`: each router's run, what would cure the first, and the allocators."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import asdict

from kvtune.advice.simulate.caveats import link_notice, rejection_notices, short_trace_notices
from kvtune.advice.simulate.diagnosis import find_backlogs, waits_for_loads
from kvtune.advice.simulate.max_load import find_max_load
from kvtune.advice.simulate.remedies import Change, changes_to
from kvtune.advice.simulate.results import router_result, service_of
from kvtune.analysis.accounting import Accounting
from kvtune.analysis.caveats import base_settings, base_warnings
from kvtune.errors import InputError
from kvtune.records.choices import RouterName
from kvtune.records.simulation import Remedy, RouterResult, SimulationReport
from kvtune.sim.allocators import compare_allocators
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import FleetRun, serve
from kvtune.sim.paging import paging_notices
from kvtune.sim.sweep import Report, Sweeper
from kvtune.traces.trace import Trace


@dataclass(frozen=True)
class Study:
    """What to find out about a deployment."""

    routers: Sequence[RouterName]
    ttft_target_s: float | None = None
    gpu_price_per_hour: float | None = None
    max_model_len: int | None = None


def simulate(
    trace: Trace, paged: Trace, deployment: Deployment, study: Study, sweeper: Sweeper
) -> SimulationReport:
    """`paged` is `trace` as `in_pages` returns it."""
    target_s, price = study.ttft_target_s, study.gpu_price_per_hour
    if target_s is not None and not trace.arrival_s[-1]:
        raise InputError("all requests arrive at once, so there is no rate for --ttft-target.")

    def run(report: Report, requests: Trace, fleet: Deployment) -> FleetRun:
        sweeper.on_planned(1)
        return serve(requests, fleet, report)

    def result_for(router: RouterName, report: Report) -> tuple[RouterResult, bool]:
        served = run(report, paged, deployment.with_router(router))
        max_load = (
            None if target_s is None else find_max_load(served, target_s, partial(run, report))
        )
        return router_result(served, price, max_load), waits_for_loads(served)

    def remedy_by(change: Change, report: Report) -> Remedy:
        served = run(report, paged, change.deployment)
        service = service_of(served, find_backlogs(served), price)
        return Remedy(**asdict(service), remedy=change.name, options=change.options)

    runs = list(sweeper.map(result_for, study.routers))
    results = [result for result, _ in runs]
    is_ailing = results[0].backlogs or (target_s is not None and results[0].ttft_p90_s > target_s)
    changes = changes_to(deployment.with_router(study.routers[0]), paged) if is_ailing else ()
    remedies = list(sweeper.map(remedy_by, changes))

    replica, hbm_tokens = deployment.cost.replica, deployment.hbm_pages * paged.block_tokens
    max_tokens = study.max_model_len or 1 << int(paged.kept_tokens.max() - 1).bit_length()
    accounting = Accounting(trace, replica)
    settings = base_settings(accounting) | replica.settings() | deployment.cost.settings()
    settings |= deployment.settings() | {
        "page_tokens": paged.block_tokens,
        "ttft_target_s": target_s,
        "gpu_price_per_hour": price,
        "max_model_len": max_tokens,
    }
    warnings = [notice for notice in base_warnings(accounting) if notice.code != "prompts_only"]
    warnings += [*deployment.cost.warnings(), *paging_notices(trace, paged)]
    warnings += rejection_notices(results[0], remedies, paged, deployment.hbm_pages)
    warnings += short_trace_notices(results, trace, target_s)
    warnings += [link_notice(r) for r, is_link_bound in runs if is_link_bound and r.backlogs][:1]
    return SimulationReport(
        command="simulate",
        settings=settings,
        warnings=warnings,
        trace=trace.summary(),
        model=replica.summary(),
        results=results,
        remedies=sorted(remedies, key=lambda remedy: remedy.ttft_p90_s),
        allocators=compare_allocators(paged, hbm_tokens, max_tokens),
    )
