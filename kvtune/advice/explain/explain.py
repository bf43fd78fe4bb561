"""`explain`: why tokens miss, whose prompts break, and what would help."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from kvtune.advice.explain import breakdowns
from kvtune.advice.explain.attribution import CAUSES, prefix_time_s
from kvtune.advice.explain.caches import explain_fleet, explain_unlimited
from kvtune.advice.explain.findings import describe
from kvtune.advice.explain.served import compare_served
from kvtune.advice.fleet_spec import FleetSpec
from kvtune.analysis.breaks.faults import find_breakage
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.records.explanation import Cause, CauseTotal, Explanation
from kvtune.records.recommendation import Gate
from kvtune.sim.sweep import Sweeper
from kvtune.traces.lengths_only import require_ids
from kvtune.traces.trace import Trace

MOST_FINDINGS = 100


@dataclass(frozen=True)
class Inquiry:
    fleet: FleetSpec | None  # None without a model
    is_unlimited: bool
    shows_text: bool = False
    max_changed_prefix: float | None = None


def explain(trace: Trace, inquiry: Inquiry, sweeper: Sweeper) -> Explanation:
    require_ids(trace, "explain")
    lineage, fleet = Lineage.of(trace), inquiry.fleet
    with ThreadPoolExecutor(1) as thread:  # the fleet's run leaves Python free meanwhile
        found = thread.submit(find_breakage, lineage)
        if fleet and not inquiry.is_unlimited:
            cache = explain_fleet(lineage, found, fleet, sweeper)
        else:
            cache = explain_unlimited(lineage, found.result(), fleet.cost if fleet else None)
    breakage = found.result()
    attribution = cache.attribution
    gpu_time_s = partial(prefix_time_s, fleet.cost, gpus=fleet.cost.replica.tp) if fleet else None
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
        gates=[] if limit is None else [_gate(attribution.shares(trace.input_tokens.sum()), limit)],
    )


def _gate(shares: dict[Cause, float], limit: float) -> Gate:
    lost = shares[Cause.CHANGED_PREFIX]
    message = f"Changed prefixes cost {lost:.1%} of the input tokens, and the limit is {limit:.1%}."
    return Gate("max_changed_prefix", lost <= limit, lost, limit, message)
