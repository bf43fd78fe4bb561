"""`explain`: gives each token its cause, and tries the cures of the largest."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from kvtune.advice.explain import breakdowns
from kvtune.advice.explain.attribution import CAUSES, Attribution, PrefixTime, add_unseen
from kvtune.advice.explain.findings import describe
from kvtune.advice.explain.misses import add_misses
from kvtune.advice.explain.remedies import FIX_PROMPTS, Cure, cures
from kvtune.advice.explain.served import compare_served
from kvtune.advice.fleet_spec import FleetSpec
from kvtune.analysis.accounting import share
from kvtune.analysis.breaks.faults import Breakage, find_breakage
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.caveats import trace_warnings
from kvtune.cache.moves import MoveLog
from kvtune.models.cost import CostModel
from kvtune.records.common import Notice, Settings
from kvtune.records.explanation import (
    Cause,
    CauseTotal,
    Eviction,
    ExplainedRemedy,
    Explanation,
    TierHits,
)
from kvtune.records.recommendation import Gate
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.fleet_run import FleetRun, percentile
from kvtune.sim.sweep import Report, Sweeper
from kvtune.traces.lengths_only import require_ids
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s

MOST_FINDINGS = 100

_MOST_CURES = 2
_LEAST_CURED_SHARE = 0.005
_FIRST_MOVES_PER_REQUEST = 256
_UNLIMITED_CURES = {Cause.CHANGED_PREFIX: FIX_PROMPTS, Cause.KEPT_APART: "Share salts and adapters"}


@dataclass(frozen=True)
class Inquiry:
    fleet: FleetSpec | None  # None without a model
    is_unlimited: bool
    shows_text: bool = False
    max_changed_prefix: float | None = None


class _Cache(NamedTuple):
    """What is known of the cache that was asked about."""

    attribution: Attribution
    tiers: list[TierHits]
    evictions: list[Eviction]
    remedies: list[ExplainedRemedy]
    ttft_p90_s: float | None
    settings: Settings
    warnings: list[Notice]


def explain(trace: Trace, inquiry: Inquiry, sweeper: Sweeper) -> Explanation:
    require_ids(trace, "explain")
    lineage, fleet = Lineage.of(trace), inquiry.fleet
    with ThreadPoolExecutor(1) as beside:  # the fleet's run leaves Python free meanwhile
        found = beside.submit(find_breakage, lineage)
        if fleet and not inquiry.is_unlimited:
            cache = _of_fleet(lineage, found, fleet, sweeper)
        else:
            cache = _unlimited(lineage, found.result(), fleet.cost if fleet else None)
    breakage = found.result()
    attribution = cache.attribution
    gpu_time_s = partial(_prefix_time_s, fleet.cost, gpus=fleet.cost.replica.tp) if fleet else None
    totals = zip(
        CAUSES, attribution.tokens.sum(axis=1), attribution.time_s.sum(axis=1), strict=True
    )
    causes = [
        CauseTotal(cause, int(n), float(time_s) if fleet else None) for cause, n, time_s in totals
    ]
    faults, limit = breakage.faults[:MOST_FINDINGS], inquiry.max_changed_prefix
    return Explanation(
        command="explain",
        settings=trace.origin.settings | cache.settings | {"max_changed_prefix": limit},
        warnings=cache.warnings,
        trace=trace.summary(),
        model=fleet.cost.replica.summary() if fleet else None,
        is_unlimited=inquiry.is_unlimited,
        hit_tokens=int(attribution.hit_tokens.sum()),
        tiers=cache.tiers,
        causes=sorted(causes, key=lambda total: -total.tokens),
        evictions=cache.evictions,
        findings=[describe(f, lineage, breakage, gpu_time_s, inquiry.shows_text) for f in faults],
        more_findings=len(breakage.faults) - len(faults),
        remedies=sorted(
            cache.remedies, key=lambda r: -(r.saved_prefill_time_s or r.token_hit_ratio)
        ),
        ttft_p90_s=cache.ttft_p90_s,
        timeline=breakdowns.timeline(trace, attribution),
        tenants=breakdowns.by_tenant(trace, attribution),
        served=compare_served(lineage, attribution.hit_tokens),
        gates=[] if limit is None else [_gate(_shares(trace, attribution), limit)],
    )


def _unlimited(lineage: Lineage, breakage: Breakage, cost: CostModel | None) -> _Cache:
    """With nothing evicted, a cure wins exactly its cause's tokens."""
    trace, hits = lineage.trace, lineage.seen_tokens
    attribution = Attribution(hits, partial(_prefix_time_s, cost) if cost else None)
    add_unseen(attribution, lineage, breakage)
    shares, remedies = _shares(trace, attribution), []
    for cause, change in _UNLIMITED_CURES.items():
        if shares[cause] >= _LEAST_CURED_SHARE:
            ratio = share(hits.sum(), trace.input_tokens.sum()) + shares[cause]
            saved_s = float(attribution.time_s[CAUSES.index(cause)].sum()) if cost else None
            remedies.append(ExplainedRemedy(cause, change, ratio, saved_s, None))
    settings = cost.replica.settings() | cost.settings() if cost else {"model": None}
    warnings = trace_warnings(trace) + (
        [*cost.replica.warnings(), *cost.warnings()] if cost else []
    )
    tiers = [TierHits("unlimited", int(hits.sum()))]
    return _Cache(attribution, tiers, [], remedies, None, settings, warnings)


def _of_fleet(
    lineage: Lineage, breakage: Future[Breakage], fleet: FleetSpec, sweeper: Sweeper
) -> _Cache:
    trace = lineage.trace
    deployment, _, notices, _ = fleet.deploy(trace)
    time_s: PrefixTime = partial(_prefix_time_s, deployment.cost)
    sweeper.on_planned(1)
    ((run, log),) = sweeper.map(partial(_logged_run, trace), [deployment])
    attribution = Attribution(run.requests.hit_tokens.astype(np.int64), time_s)
    evictions = add_misses(attribution, lineage.seen_tokens, run, log)
    add_unseen(attribution, lineage, breakage.result())

    def tried(cure: Cure, report: Report) -> ExplainedRemedy:
        cured = run_fleet(cure.trace, cure.deployment, report)
        hits = cured.requests.hit_tokens
        saved_s = float((time_s(hits) - time_s(attribution.hit_tokens)).sum())
        ratio = share(hits.sum(), trace.input_tokens.sum())
        return ExplainedRemedy(
            cure.cause, cure.change, ratio, saved_s, percentile(cured.ttft_s, 0.9)
        )

    shares = _shares(trace, attribution)
    largest = sorted(
        (c for c in CAUSES if shares[c] >= _LEAST_CURED_SHARE), key=lambda c: -shares[c]
    )
    offered = cures(largest, trace, fleet, deployment, breakage.result(), evictions)
    chosen = list(islice(offered, _MOST_CURES))
    sweeper.on_planned(len(chosen))
    remedies = [each for each in sweeper.map(tried, chosen) if (each.saved_prefill_time_s or 0) > 0]
    tiers = list(map(TierHits, deployment.plan.names, run.tier_hit_tokens().tolist()))
    policies = {
        f"{name}_policy": tier.policy.text for name, tier in deployment.plan.by_name.items()
    }
    settings = deployment.settings() | policies | {"engine": fleet.engine}
    warnings = trace_warnings(trace, is_scheduled=True) + notices + _rejections(run)
    return _Cache(
        attribution, tiers, evictions, remedies, percentile(run.ttft_s, 0.9), settings, warnings
    )


def _logged_run(trace: Trace, deployment: Deployment, report: Report) -> tuple[FleetRun, MoveLog]:
    """Room that isn't used takes no memory."""
    moves = _FIRST_MOVES_PER_REQUEST * len(trace)
    while True:
        log = MoveLog.with_room(moves)
        try:
            return run_fleet(trace, deployment, report, log=log), log
        except OverflowError:
            moves *= 8


def _prefix_time_s(cost: CostModel, tokens: Int64s, gpus: int = 1) -> Floats:
    attention_s = cost.replica.model.attention_flops(tokens) / cost.attention_flops_per_s
    return np.asarray(gpus * (tokens * cost.token_s + attention_s))


def _shares(trace: Trace, attribution: Attribution) -> dict[Cause, float]:
    totals = zip(CAUSES, attribution.tokens.sum(axis=1), strict=True)
    return {cause: share(tokens, trace.input_tokens.sum()) for cause, tokens in totals}


def _rejections(run: FleetRun) -> list[Notice]:
    rejected = int((~run.was_served).sum())
    message = f"{rejected:,} requests don't fit in HBM. What they share counts as not admitted."
    return [Notice("requests_rejected", message)] * bool(rejected)


def _gate(shares: dict[Cause, float], limit: float) -> Gate:
    lost = shares[Cause.CHANGED_PREFIX]
    message = f"Changed prefixes cost {lost:.1%} of the input tokens, and the limit is {limit:.1%}."
    return Gate("max-changed-prefix", lost <= limit, lost, limit, message)
