"""The hits that a log reports against those expected, and the set-up that explains a shortfall."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import share
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.change_point import rise_of
from kvtune.records.explanation import ServedHits
from kvtune.traces.trace import UNKNOWN
from kvtune.traces.tree import Int64s
from kvtune.units import format_count, format_duration

_TOLERATED_RATIO = 0.02
_SLACK_TOKENS, _SLACK_SHARE = 128, 0.02  # for a server's own blocks and template
_LEAST_MISSES = 5
_LEAST_EVIDENCE = 8


class _Fit(NamedTuple):
    error: float  # the squared error of its chance that each request misses
    explanation: Any
    since: int  # a request
    words: str
    cache_tokens: int | None = None
    replicas: int | None = None


def compare_served(lineage: Lineage, expected: Int64s) -> ServedHits | None:
    trace, served = lineage.trace, lineage.trace.served_hit_tokens
    if served is None:
        return None
    is_known = served != UNKNOWN
    totals = (tokens[is_known].sum() for tokens in (served, expected))
    found, wanted = (share(total, trace.input_tokens[is_known].sum()) for total in totals)
    slack = np.maximum(_SLACK_SHARE * expected, _SLACK_TOKENS + trace.block_tokens)
    # Only a request that was to hit all that it could, and recently used blocks, tells them apart.
    tells = is_known & (expected > slack) & (expected >= lineage.seen_tokens - slack)
    is_second_use = tells & (lineage.first_user[lineage.seen_run] == lineage.last_user)
    run_tokens = np.diff(trace.tree.first_block, append=0)[lineage.seen_run] * trace.block_tokens
    is_second_use &= run_tokens > slack
    rows = np.flatnonzero(is_second_use if is_second_use.sum() >= 4 * _LEAST_MISSES else tells)
    missed = (served < expected - slack)[rows]
    fit = _best_fit(lineage, rows, missed) if missed.sum() >= _LEAST_MISSES else None
    is_restart = fit is not None and fit.explanation == "restart"
    if abs(found - wanted) <= _TOLERATED_RATIO and not is_restart:
        fit = _Fit(0, "agree", -1, "They agree.")
    elif found > wanted + _TOLERATED_RATIO:
        words = "It has a larger cache, hits its own answers, or was warm when the trace began."
        fit = _Fit(0, "more", -1, words)
    fit = fit or _Fit(0, "unknown", -1, "It misses a little of many prompts, as larger blocks do.")
    return ServedHits(
        requests=int(is_known.sum()),
        served_hit_ratio=found,
        expected_hit_ratio=wanted,
        explanation=fit.explanation,
        since_s=float(trace.arrival_s[fit.since]) if fit.since >= 0 else None,
        cache_tokens=fit.cache_tokens,
        replicas=fit.replicas,
        message=f"The server hit {found:.1%} where {wanted:.1%} is expected. {fit.words}",
    )


def _best_fit(lineage: Lineage, rows: Int64s, missed: NDArray[np.bool_]) -> _Fit:
    rise = rise_of(np.flatnonzero(missed), len(rows))
    is_onset = rise.evidence >= _LEAST_EVIDENCE and rise.marked_before < 0.05 * rise.place
    start = rise.place if is_onset else 0
    lasting = [
        fit(lineage, rows[start:], missed[start:]) for fit in (_smaller_cache, _blind_router)
    ]
    since = (
        f"Since {format_duration(lineage.trace.arrival_s[rows[start]])} in, it" if start else "It"
    )
    fits = [
        fit._replace(error=fit.error + missed[:start].sum(), words=f"{since} {fit.words}")
        for fit in lasting
    ]
    return min(_restart(lineage, rows, missed), *fits, key=lambda fit: fit.error)


def _smaller_cache(lineage: Lineage, rows: Int64s, missed: NDArray[np.bool_]) -> _Fit:
    """LRU misses exactly the blocks beyond some distance."""
    reuses = lineage.reuses
    deepest = reuses[np.searchsorted(reuses.request, rows)]
    distance = deepest.distance.astype(np.int64) + deepest.blocks
    order = np.argsort(distance, kind="stable")
    gains = np.cumsum(np.where(missed[order], 1, -1)[::-1])[::-1]
    tokens = int(distance[order][gains.argmax()]) * lineage.trace.block_tokens
    words = f"misses as one LRU cache of {format_count(tokens)} tokens would."
    error = missed.sum() - gains.max()
    return _Fit(error, "smaller_cache", rows[missed][0], words, cache_tokens=tokens)


def _blind_router(lineage: Lineage, rows: Int64s, missed: NDArray[np.bool_]) -> _Fit:
    """A second use finds its replica by chance, however soon it comes."""
    chance = 1 - missed.mean()
    if not chance:
        return _Fit(0, "unknown", rows[0], "hits next to nothing, as with prefix caching off.")
    if chance > 2 / 3:
        words = f"misses {1 - chance:.0%} of returning prompts, however soon they come."
        return _Fit(missed.sum() * chance, "unknown", rows[missed][0], words)
    replicas = round(1 / chance)
    words = f"misses as {replicas} replicas do behind a router that ignores the cache."
    return _Fit(missed.sum() * chance, "blind_router", rows[missed][0], words, replicas=replicas)


def _restart(lineage: Lineage, rows: Int64s, missed: NDArray[np.bool_]) -> _Fit:
    """It misses exactly the blocks whose last use lay before some moment."""
    steps, gain = np.zeros(len(lineage.trace) + 1), np.where(missed, 1, -1)
    np.add.at(steps, lineage.last_user[rows] + 1, gain)
    np.add.at(steps, rows + 1, -gain)
    gains = steps.cumsum()[:-1]
    first = int(gains.argmax())
    when = format_duration(lineage.trace.arrival_s[first])
    words = f"It lost its cache {when} in, as in a restart."
    error = missed.sum() - gains[first] if gains[first] >= _LEAST_MISSES else np.inf
    return _Fit(error, "restart", first, words)
