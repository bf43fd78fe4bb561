"""A finished run in figures."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import asdict

from kvtune.advice.diagnosis import find_backlogs
from kvtune.advice.latency import goal_results
from kvtune.records.latency import Goal
from kvtune.records.prices import HOURS_PER_MONTH
from kvtune.records.simulation import Backlog, Cause, Levels, MaxLoad, RouterResult, Service
from kvtune.sim.fleet_run import FleetRun, percentile
from kvtune.sim.meters import CACHED, PINNED, RUNNING, WAITING

_SECONDS_PER_MONTH = 3600 * HOURS_PER_MONTH


def service_of(
    run: FleetRun, backlogs: list[Backlog], cost_per_month: float | None, goals: Sequence[Goal]
) -> Service:
    trace = run.trace
    input_tokens = int(trace.input_tokens[run.was_served].sum())
    output_tokens = int(trace.output_tokens[run.was_served].sum())

    def cost_per_million(tokens: int) -> float | None:
        if cost_per_month is None or not tokens:
            return None
        return cost_per_month * run.duration_s / _SECONDS_PER_MONTH * 1e6 / tokens

    return Service(
        ttft_mean_s=float(run.ttft_s.mean()),
        ttft_p50_s=percentile(run.ttft_s, 0.5),
        ttft_p90_s=percentile(run.ttft_s, 0.9),
        ttft_p99_s=percentile(run.ttft_s, 0.99),
        tpot_mean_s=run.tpot_mean_s,
        inter_token_p50_s=run.gaps.quantile_s(0.5),
        inter_token_p90_s=run.gaps.quantile_s(0.9),
        inter_token_p99_s=run.gaps.quantile_s(0.99),
        output_tokens_per_s=output_tokens / run.duration_s,
        token_hit_ratio=run.token_hit_ratio if trace.origin.has_ids else None,
        thrashing=any(backlog.cause is not Cause.OVERLOAD for backlog in backlogs),
        cost_per_million_tokens=cost_per_million(input_tokens + output_tokens),
        cost_per_million_output_tokens=cost_per_million(output_tokens),
        cost_per_month=cost_per_month,
        goals=goal_results(run, goals),
    )


def router_result(
    run: FleetRun, cost_per_month: float | None, goals: Sequence[Goal], max_load: MaxLoad | None
) -> RouterResult:
    rows, counts, page_tokens = run.requests, run.counts, run.trace.block_tokens
    deployment, tier_hit_tokens = run.deployment, run.tier_hit_tokens()
    backlogs = find_backlogs(run)
    return RouterResult(
        **asdict(service_of(run, backlogs, cost_per_month, goals)),
        router=deployment.router,
        served_requests=int(run.was_served.sum()),
        rejected_requests=int((~run.was_served).sum()),
        held_requests=int(run.was_held.sum()),
        late_requests=int(np.count_nonzero(run.late_s)),
        duration_s=run.duration_s,
        steps=counts["steps"],
        preemptions=counts["preemptions"],
        scheduled_tokens=counts["scheduled_tokens"],
        recomputed_tokens=int(rows.recomputed_tokens.sum()),
        hit_tokens=int(rows.hit_tokens.sum()),
        loaded_tokens=int(tier_hit_tokens[1:].sum()),
        shared_hit_tokens=int(tier_hit_tokens[-1]) if deployment.plan.has_shared_tier else 0,
        transfer_mean_s=float(rows.transfer_s[run.was_served].mean())
        if deployment.decode
        else None,
        resume_hit_tokens=counts["resume_hit_tokens"],
        mean_waiting_requests=run.mean_level(WAITING),
        peak_waiting_requests=counts["peak_waiting"],
        peak_running_requests=counts["peak_running"],
        mean_pinned_tokens=run.mean_level(PINNED) * page_tokens,
        peak_demand_tokens=counts["peak_demand_pages"] * page_tokens,
        backlogs=backlogs,
        timeline=_timeline(run),
        max_load=max_load,
    )


def _timeline(run: FleetRun) -> list[Levels]:
    slice_s, page_tokens = float(run.timeline.scale.slice_s), run.trace.block_tokens
    starts_s = slice_s * np.arange(math.ceil(run.duration_s / slice_s))
    replica_s = np.minimum(slice_s, run.duration_s - starts_s) * run.deployment.all_replicas
    means = run.timeline.integrals[: len(starts_s)] / replica_s[:, None]
    return [
        Levels(
            time_s,
            mean[PINNED] * page_tokens,
            mean[CACHED] * page_tokens,
            mean[WAITING],
            mean[RUNNING],
        )
        for time_s, mean in zip(starts_s.tolist(), means.tolist(), strict=True)
    ]
