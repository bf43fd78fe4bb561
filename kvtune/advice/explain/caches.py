"""The hits, causes and remedies of one cache: an unlimited one, or a fleet's."""

from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from kvtune.advice.explain.attribution import (
    CAUSES,
    Attribution,
    PrefixTime,
    add_unseen,
    prefix_time_s,
)
from kvtune.advice.explain.misses import add_misses
from kvtune.advice.explain.remedies import FIX_PROMPTS, Cure, cures
from kvtune.advice.fleet_spec import FleetSpec
from kvtune.analysis.accounting import share
from kvtune.analysis.breaks.faults import Breakage
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.caveats import trace_warnings
from kvtune.cache.moves import MoveLog
from kvtune.models.cost import CostModel
from kvtune.records.common import Notice, Settings
from kvtune.records.explanation import Cause, Eviction, ExplainedRemedy, TierHits
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.fleet_run import FleetRun, percentile
from kvtune.sim.sweep import Report, Sweeper
from kvtune.traces.trace import Trace

_MOST_CURES = 2
_LEAST_CURED_SHARE = 0.005
_FIRST_MOVES_PER_REQUEST = 256
_UNLIMITED_CURES = {Cause.CHANGED_PREFIX: FIX_PROMPTS, Cause.KEPT_APART: "Share salts and adapters"}


class ExplainedCache(NamedTuple):
    """What is known of the cache that was asked about."""

    attribution: Attribution
    tiers: list[TierHits]
    evictions: list[Eviction]
    remedies: list[ExplainedRemedy]
    ttft_p90_s: float | None
    settings: Settings
    warnings: list[Notice]


def explain_unlimited(
    lineage: Lineage, breakage: Breakage, cost: CostModel | None
) -> ExplainedCache:
    """With nothing evicted, a cure wins exactly its cause's tokens."""
    trace, hits = lineage.trace, lineage.seen_tokens
    attribution = Attribution(hits, partial(prefix_time_s, cost) if cost else None)
    add_unseen(attribution, lineage, breakage)
    shares, remedies = attribution.shares(trace.input_tokens.sum()), []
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
    return ExplainedCache(attribution, tiers, [], remedies, None, settings, warnings)


def explain_fleet(
    lineage: Lineage, breakage: Future[Breakage], fleet: FleetSpec, sweeper: Sweeper
) -> ExplainedCache:
    trace = lineage.trace
    deployment, _, notices, _ = fleet.deploy(trace)
    time_s: PrefixTime = partial(prefix_time_s, deployment.cost)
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

    shares = attribution.shares(trace.input_tokens.sum())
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
    return ExplainedCache(
        attribution, tiers, evictions, remedies, percentile(run.ttft_s, 0.9), settings, warnings
    )


def _logged_run(trace: Trace, deployment: Deployment, report: Report) -> tuple[FleetRun, MoveLog]:
    """The log starts large, since rows that are never written take no memory."""
    moves = _FIRST_MOVES_PER_REQUEST * len(trace)
    while True:
        log = MoveLog.with_room(moves)
        try:
            return run_fleet(trace, deployment, report, log=log), log
        except OverflowError:
            moves *= 8


def _rejections(run: FleetRun) -> list[Notice]:
    rejected = int((~run.was_served).sum())
    message = f"{rejected:,} requests don't fit in HBM. What they share counts as not admitted."
    return [Notice("requests_rejected", message)] * bool(rejected)
