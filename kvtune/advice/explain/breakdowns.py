"""Hits and causes over time, and by tenant."""

import numpy as np

from kvtune.advice.explain.attribution import CAUSES, Attribution
from kvtune.advice.explain.findings import tenant_name
from kvtune.analysis.accounting import share
from kvtune.records.explanation import Cause, TenantBreakdown, Window
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.traces.tree import Int64s

MOST_TENANTS = 20

_MOST_WINDOWS = 36
_LEAST_WINDOW_REQUESTS = 20


def timeline(trace: Trace, attribution: Attribution) -> list[Window]:
    """Windows of equal length. Those without requests are left out."""
    count = min(max(len(trace) // _LEAST_WINDOW_REQUESTS, 1), _MOST_WINDOWS)
    window_s = trace.arrival_s[-1] / count or 1.0
    window = np.minimum(trace.arrival_s // window_s, count - 1).astype(np.int64)
    served = (
        np.full(len(trace), UNKNOWN) if trace.served_hit_tokens is None else trace.served_hit_tokens
    )
    hits, inputs = (
        np.bincount(window, t * (served != UNKNOWN)) for t in (served, trace.input_tokens)
    )
    return [
        Window(*totals, float(n * window_s), share(hits[n], inputs[n]) if inputs[n] else None)
        for n, totals in enumerate(_totals(trace, attribution, window))
        if totals[0]
    ]


def by_tenant(trace: Trace, attribution: Attribution) -> list[TenantBreakdown]:
    """Those that miss most of what isn't new, and then all others together."""
    if trace.tenant is None:
        return []
    avoidable = attribution.tokens.sum(axis=0) - attribution.tokens[CAUSES.index(Cause.NEW)]
    is_known = trace.tenant != UNKNOWN
    worst = np.argsort(-np.bincount(trace.tenant[is_known], avoidable[is_known]), kind="stable")
    rank = np.minimum(np.append(np.argsort(worst), len(worst)), MOST_TENANTS)[trace.tenant]
    names = [*(tenant_name(trace, tenant) for tenant in worst[:MOST_TENANTS]), None]
    rows = zip(_totals(trace, attribution, rank), names, strict=False)
    return [TenantBreakdown(*totals, name) for totals, name in rows]


def _totals(
    trace: Trace, attribution: Attribution, group: Int64s
) -> list[tuple[int, int, dict[Cause, int]]]:
    columns = (trace.input_tokens, attribution.hit_tokens, *attribution.tokens)
    sums = np.array([np.bincount(group, column) for column in columns], np.int64).T.tolist()
    return [
        (inputs, hits, {cause: n for cause, n in zip(CAUSES, causes, strict=True) if n})
        for inputs, hits, *causes in sums
    ]
