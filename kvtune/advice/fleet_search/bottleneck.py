"""Where the requests that decide a goal spend their time."""

import numpy as np

from kvtune.advice.fleet_search.floors import idle_ttft_s, reusable_tokens
from kvtune.records.fleet_size import Bottleneck
from kvtune.records.latency import GoalResult
from kvtune.sim.fleet_run import FleetRun
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats

_BAND = 0.5  # of the share above a percentile, on either side of it


def bottleneck_of(trace: Trace, run: FleetRun, goal: GoalResult) -> tuple[Bottleneck, float | None]:
    """The largest part of their time, and its share."""
    if goal.value_s is None:
        return Bottleneck.HBM, None
    parts = _decoding_parts(run) if goal.metric == "tpot" else _first_token_parts(trace, run)
    if goal.metric == "e2e":
        parts[Bottleneck.DECODING] = run.e2e_s - run.ttft_s
    by_time = np.argsort(getattr(run, f"{goal.metric}_s"))
    if goal.percentile is not None:
        share, count = goal.percentile / 100, len(by_time)
        first, last = (round(count * (share + side * _BAND * (1 - share))) for side in (-1, 1))
        by_time = by_time[max(min(first, count - 1), 0) : last + 1]
    totals = {name: float(times_s[by_time].sum()) for name, times_s in parts.items()}
    largest = max(totals, key=totals.__getitem__)
    return largest, totals[largest] / (sum(totals.values()) or 1)


def _first_token_parts(trace: Trace, run: FleetRun) -> dict[Bottleneck, Floats]:
    rows, tokens = run.requests[run.was_served], trace.input_tokens[run.was_served]
    hit_tokens = rows.hit_tokens.astype(np.int64)
    could_hit = np.maximum(reusable_tokens(trace)[run.was_served], hit_tokens)
    least_s, own_s = (idle_ttft_s(run.deployment, tokens, hits) for hits in (could_hit, hit_tokens))
    loading_s = rows.load_s + rows.transfer_s
    return {
        Bottleneck.LONG_PROMPTS: least_s,
        Bottleneck.CACHE_MISSES: own_s - least_s,
        Bottleneck.LOADING: loading_s,
        Bottleneck.QUEUEING: np.maximum(run.ttft_s - own_s - loading_s, 0),
    }


def _decoding_parts(run: FleetRun) -> dict[Bottleneck, Floats]:
    """Most steps hold no prefill, so the median gap between tokens is that of decoding alone."""
    usual_s = run.gaps.quantile_s(0.5) or 0.0
    decoding_s = run.tpot_s if run.deployment.decode else np.minimum(run.tpot_s, usual_s)
    return {Bottleneck.DECODING: decoding_s, Bottleneck.PREFILL_STALLS: run.tpot_s - decoding_s}
