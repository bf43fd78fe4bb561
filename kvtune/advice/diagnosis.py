"""Find the periods with a standing queue, and tell thrashing from plain overload."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import share
from kvtune.analysis.reuses import find_reuses
from kvtune.analysis.working_set import working_set_blocks
from kvtune.records.simulation import Backlog, Cause
from kvtune.sim.admission import reuse_window_s
from kvtune.sim.fleet_run import FleetRun
from kvtune.sim.meters import BUSY, PINNED, WAITING
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.shaping import select
from kvtune.traces.tree import Floats, Int64s

LONG_WAIT_S = 30.0

_STANDING_QUEUE = 4  # waiting requests a replica
_LEAST_SLICES = 2
_LEAST_WASTED_TIME = 0.25
_MUCH, _MOSTLY = 0.25, 0.5
_FULL_LINK = 0.8


def find_backlogs(run: FleetRun) -> list[Backlog]:
    return _Diagnosis(run).backlogs()


def queued_share(run: FleetRun) -> float:
    """The share of the run during which a queue stood."""
    return min(share(_has_queue(run).sum() * _slice_s(run), run.duration_s), 1.0)


def is_overloaded(run: FleetRun) -> bool:
    """A queue stood for much of the run, or many requests waited long."""
    return max(queued_share(run), float((run.queued_s >= LONG_WAIT_S).mean())) > _MUCH


def waits_for_loads(run: FleetRun) -> bool:
    """While a queue stood, the links from lower tiers were nearly full, and busier than GPUs."""
    rows, has_queue = run.requests[run.was_served], _has_queue(run)
    load_s = rows.load_s[has_queue[_admission_slices(run)]].sum()
    replica_s = queued_share(run) * run.duration_s * run.deployment.all_replicas
    busy_s = run.timeline.integrals[has_queue, BUSY].sum()
    shared_s = run.link_busy_s[-1] if run.deployment.plan.has_shared_tier else 0.0
    is_store_full = shared_s > _FULL_LINK * queued_share(run) * run.duration_s > 0
    return bool(is_store_full or load_s > max(_FULL_LINK * replica_s, busy_s))


def _admitted_s(run: FleetRun) -> Floats:
    """To the replica that decodes it."""
    rows = run.requests[run.was_served]
    return np.asarray(np.maximum(rows.admitted_s, rows.taken_over_s))


def _admission_slices(run: FleetRun) -> Int64s:
    return np.asarray(_admitted_s(run) / _slice_s(run)).astype(np.int64)


def _slice_s(run: FleetRun) -> float:
    return float(run.timeline.scale.slice_s)


def _has_queue(run: FleetRun) -> NDArray[np.bool_]:
    waiting = run.timeline.integrals[:, WAITING] / _slice_s(run)
    return waiting >= _STANDING_QUEUE * run.deployment.all_replicas


def _has_long_waits(run: FleetRun) -> NDArray[np.bool_]:
    """Finds the queues that a long slice averages away."""
    slices, count = _admission_slices(run), len(run.timeline.integrals)
    return np.asarray(np.bincount(slices, run.queued_s - LONG_WAIT_S, count) > 0)


def _stretches(states: Iterable[bool], start: int = 0) -> Iterator[tuple[slice, bool]]:
    for state, slices in groupby(states):
        stop = start + len(list(slices))
        yield slice(start, stop), state
        start = stop


class _Diagnosis:
    """A request counts in the slice of time in which it was admitted."""

    def __init__(self, run: FleetRun) -> None:
        self.run, self.rows = run, run.requests[run.was_served]
        self.slice_of = _admission_slices(run)

    def backlogs(self) -> list[Backlog]:
        has_long_waits, found = _has_long_waits(self.run), []
        for queue, stands in _stretches(_has_queue(self.run) | has_long_waits):
            lasts = queue.stop - queue.start >= _LEAST_SLICES
            if stands and (lasts or has_long_waits[queue].any()):
                parts = _stretches(self.thrashing_by_slice(queue), queue.start)
                found += [self.backlog(period, is_thrashing) for period, is_thrashing in parts]
        return found

    def thrashing_by_slice(self, queue: slice) -> list[bool]:
        """Each slice is judged with its neighbours, or chance would chop a period up."""
        states = [
            self.is_thrashing(slice(max(index - 1, 0), index + 2))
            for index in range(queue.start, queue.stop)
        ]
        lasting = [part for part in _stretches(states) if part[0].stop - part[0].start > 1]
        settled = [lasting[0][1] if lasting else self.is_thrashing(queue)] * len(states)
        for period, state in lasting:  # a lone slice goes with what came before it
            settled[period.start :] = [state] * (len(states) - period.start)
        return settled

    def is_thrashing(self, period: slice) -> bool:
        """Most of what could be reused is computed again, and that takes real GPU time."""
        kept = self.total(self.rows.hit_tokens, period)
        has_collapsed = self.total(self.lost_tokens, period) > kept
        return has_collapsed and self.wasted_time_ratio(period) >= _LEAST_WASTED_TIME

    def cause(self, period: slice) -> Cause:
        rows, deployment = self.rows, self.run.deployment
        most = _MOSTLY * self.total(self.lost_tokens, period)
        if self.total(rows.recomputed_tokens, period) > most:
            return Cause.PREEMPTION
        if self.total(rows.best_hit_tokens - rows.routed_hit_tokens, period) > most:
            return Cause.ROUTING
        # A queue fills HBM with pins, so they are to blame only if the working set would fit.
        if self.mean_working_set_blocks(period) > deployment.cache_blocks:
            return Cause.CAPACITY
        pinned_page_s = self.run.timeline.integrals[period, PINNED].mean()
        page_s = deployment.all_replicas * deployment.cache_blocks * _slice_s(self.run)
        return Cause.PINNED if pinned_page_s > _MOSTLY * page_s else Cause.CAPACITY

    def backlog(self, period: slice, is_thrashing: bool) -> Backlog:
        run, page_tokens = self.run, self.run.trace.block_tokens
        input_tokens = self.total(self.rows.input_tokens, period)
        start_s, end_s = self.bounds_s(period)
        return Backlog(
            start_s=start_s,
            end_s=end_s,
            cause=self.cause(period) if is_thrashing else Cause.OVERLOAD,
            token_hit_ratio=share(self.total(self.rows.hit_tokens, period), input_tokens),
            reusable_token_ratio=share(self.total(self.reusable_tokens, period), input_tokens),
            wasted_time_ratio=self.wasted_time_ratio(period),
            working_set_tokens=self.mean_working_set_blocks(period) * page_tokens,
            cache_tokens=run.deployment.cache_blocks * page_tokens,
        )

    def bounds_s(self, period: slice) -> tuple[float, float]:
        """The slices' time, less any at either end in which nobody waited."""
        run, admitted_s = self.run, _admitted_s(self.run)
        start_s, end_s = period.start * _slice_s(run), period.stop * _slice_s(run)
        entry_s = run.entry_s[run.was_served]
        waited = (entry_s < end_s) & (admitted_s >= start_s) & (admitted_s > entry_s)
        if waited.any():
            start_s, end_s = (
                max(start_s, entry_s[waited].min()),
                min(end_s, admitted_s[waited].max()),
            )
        return float(start_s), min(float(end_s), run.duration_s)

    def mean_working_set_blocks(self, period: slice) -> float:
        requests = self.total(np.ones(len(self.rows)), period)
        return share(self.total(self.working_set, period), requests)

    def total(self, values: Floats | Int64s, period: slice) -> float:
        return float(values[(period.start <= self.slice_of) & (self.slice_of < period.stop)].sum())

    def wasted_time_ratio(self, period: slice) -> float:
        busy_s = self.run.timeline.integrals[period, BUSY].sum()
        return min(share(self.total(self.wasted_s, period), busy_s), 1.0)

    @cached_property
    def reusable_tokens(self) -> Int64s:
        trace, rows = self.run.trace, self.rows
        seen_blocks = prefixes_of(trace).blocks[self.run.was_served]
        blocks = np.minimum(seen_blocks, (rows.input_tokens - 1) // trace.block_tokens)
        return np.asarray(np.maximum(blocks * trace.block_tokens, rows.hit_tokens))

    @cached_property
    def lost_tokens(self) -> Int64s:
        return np.asarray(self.reusable_tokens - self.rows.hit_tokens + self.rows.recomputed_tokens)

    @cached_property
    def wasted_s(self) -> Floats:
        cost = self.run.cost
        attention_s = (
            cost.attention_s[self.reusable_tokens] - cost.attention_s[self.rows.hit_tokens]
        )
        return np.asarray(self.lost_tokens * cost.token_s + attention_s)

    @cached_property
    def working_set(self) -> Int64s:
        """In blocks, for each request: that of its replica when it arrived."""
        trace, replica = self.run.trace, self.run.requests.replica
        blocks, window_s = np.zeros(len(trace), np.int64), reuse_window_s(trace)
        for index in np.unique(self.rows.replica):
            if trace.prompt_blocks[is_there := replica == index].any():
                own = select(trace, is_there)
                blocks[is_there] = working_set_blocks(own, find_reuses(own), window_s)
        return blocks[self.run.was_served]
