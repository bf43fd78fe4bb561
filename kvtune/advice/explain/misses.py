"""Why a fleet missed the tokens that an unlimited cache would have hit."""

from dataclasses import replace
from math import lcm
from typing import NamedTuple

import numpy as np

from kvtune.advice.explain.attribution import Attribution
from kvtune.advice.explain.move_index import NEVER, MoveIndex
from kvtune.analysis.reuses import find_reuses
from kvtune.cache.moves import MoveLog
from kvtune.records.explanation import Cause, Eviction
from kvtune.sim.fleet_run import FleetRun
from kvtune.traces.tree import Floats, Int32s, Int64s, Tree

_KEPT_SHARE = 0.9


class _Stretches(NamedTuple):
    """Missed tokens that one earlier request was the last to use."""

    request: Int64s
    previous: Int64s
    start: Int64s
    end: Int64s
    kept_by_pages: Int64s  # the LRU cache on each replica that would still have had them


def add_misses(
    attribution: Attribution, seen_tokens: Int64s, run: FleetRun, log: MoveLog
) -> list[Eviction]:
    rows, inputs, hits = run.requests, run.trace.input_tokens, attribution.hit_tokens
    seen_tokens, unit_tokens = np.maximum(seen_tokens, hits), _unit_tokens(run)
    usable = np.minimum(seen_tokens, inputs - 1) // unit_tokens * unit_tokens
    usable = np.maximum(usable, hits)
    attribution.add(Cause.ROUNDING, usable, seen_tokens)
    start = attribution.add_up_to(Cause.NO_RESUME_POINT, hits, rows.junction_tokens, usable)
    elsewhere = rows.best_hit_tokens * (rows.best_hit_tokens > rows.routed_hit_tokens)
    start = attribution.add_up_to(Cause.OTHER_REPLICA, start, elsewhere, usable)
    start = attribution.add_up_to(Cause.NOT_ADMITTED, start, usable * ~run.was_served, usable)
    return _add_stretches(attribution, _stretches(run, start, usable), run, MoveIndex(run, log))


def _unit_tokens(run: FleetRun) -> int:
    """The steps in which the coarsest tier hits."""
    chunks = (tier.policy.info.rules.chunk_tokens for tier in run.deployment.plan.tiers[1:])
    page_tokens = run.trace.block_tokens
    return lcm(page_tokens, *(tokens for tokens in chunks if tokens > page_tokens))


def _stretches(run: FleetRun, start: Int64s, end: Int64s) -> _Stretches:
    """By the last user on the request's own replica, and beyond those by the last one anywhere."""
    trace, rows = run.trace, run.requests
    order = np.lexsort((rows.admitted_s, rows.replica))
    own = find_reuses(replace(trace, last_run=trace.last_run[order]))
    own.request, own.previous = order[own.request], order[own.previous]
    own = own[rows.replica[own.request] == rows.replica[own.previous]]
    own_end = np.zeros(len(trace), np.int64)
    np.maximum.at(
        own_end, own.request, (own.depth + own.blocks).astype(np.int64) * trace.block_tokens
    )
    anywhere = find_reuses(trace)
    anywhere.distance //= run.deployment.replicas
    parts = []
    for reuses, floor in ((own, start), (anywhere, np.maximum(start, own_end))):
        depth, request = reuses.depth.astype(np.int64), reuses.request
        lo = np.maximum(depth * trace.block_tokens, floor[request])
        hi = np.minimum((depth + reuses.blocks) * trace.block_tokens, end[request])
        columns = (request, reuses.previous, lo, hi, reuses.distance + reuses.blocks)
        parts.append(np.stack(columns)[:, lo < hi])
    return _Stretches(*np.hstack(parts))


def _add_stretches(
    attribution: Attribution, stretches: _Stretches, run: FleetRun, moves: MoveIndex
) -> list[Eviction]:
    rows, plan, page_tokens = run.requests, run.deployment.plan, run.trace.block_tokens
    request, previous, start, end, _ = stretches
    now_s, replica = rows.admitted_s[request], rows.replica[previous]
    block = _blocks_at(run.trace.tree, run.trace.last_run[request], start // page_tokens)
    found = [moves.last_move(level, replica, block, now_s) for level in range(len(plan.tiers))]
    moved_s, came = (np.array(column) for column in zip(*found, strict=True))
    left_s = np.where(came, NEVER, moved_s)

    is_answer = end > run.trace.input_tokens[previous]
    ready_s = np.where(is_answer, rows.last_token_s[previous], rows.prefilled_s[previous])
    was_never_below = (moved_s[-1] == NEVER) & (len(plan.tiers) > 1)
    reasons = [
        (Cause.NOT_ADMITTED, ~run.was_served[previous]),
        (
            Cause.STILL_COMPUTING,
            (ready_s > now_s) & (left_s.max(axis=0) < rows.admitted_s[previous]),
        ),
        (Cause.OTHER_REPLICA, (replica != rows.replica[request]) & came.any(axis=0)),
        (Cause.NOT_ADMITTED, was_never_below),
    ]
    is_evicted = np.ones(len(request), bool)
    for cause, holds in reasons:
        chosen = is_evicted & holds
        attribution.add(cause, start[chosen], end[chosen], request[chosen])
        is_evicted &= ~holds
    attribution.add(Cause.EVICTED, start[is_evicted], end[is_evicted], request[is_evicted])

    level, evictions = len(plan.tiers) - 1 - left_s[::-1].argmax(axis=0), []
    token_bytes = run.deployment.cost.replica.capacity_bytes_per_token
    for each in np.unique(level[is_evicted]).tolist():
        chosen = is_evicted & (level == each)
        tokens, ago_s = (end - start)[chosen], (now_s - left_s[each])[chosen]
        idle_s = np.maximum(now_s - rows.last_token_s[previous], 0)[chosen]
        kept_tokens = page_tokens * int(
            _quantile(stretches.kept_by_pages[chosen], tokens, _KEPT_SHARE)
        )
        before_s = _quantile(ago_s, tokens, 0.5)
        evictions.append(
            Eviction(
                tier=plan.names[each],
                tokens=int(tokens.sum()),
                idle_s=_quantile(idle_s, tokens, 0.5),
                evicted_before_s=before_s if np.isfinite(before_s) else None,
                kept_by_tokens=kept_tokens,
                kept_by_bytes=kept_tokens * token_bytes,
            )
        )
    return sorted(evictions, key=lambda eviction: -eviction.tokens)


def _blocks_at(tree: Tree, last_run: Int32s, depth: Int64s) -> Int64s:
    run, pending = last_run.copy(), np.arange(len(depth))
    while len(pending := pending[tree.depth[run[pending]] > depth[pending]]):
        run[pending] = tree.parent[run[pending]]
    return np.asarray(tree.first_block[run] + depth - tree.depth[run])


def _quantile(values: Floats | Int64s, weights: Int64s, share: float) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
