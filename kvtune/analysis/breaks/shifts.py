"""From ids alone: a prefix that many conversations shared gives way to other prompts.

Traffic that merely ends is no break, and neither is traffic that merely begins. So one must take
the place of the other. A cache that warms up does the opposite, and is never blamed.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.breaks.table import CONFIDENCES, KINDS, UNDECIDED, grouped
from kvtune.analysis.change_point import fall_of
from kvtune.native.structs import Table
from kvtune.records.choices import BreakKind
from kvtune.records.explanation import Confidence
from kvtune.traces.tree import NO_RUN, Floats, Int64s

_LEAST_REQUESTS = 8
_LEAST_EVIDENCE = 12
_MOST_REMAINING_SHARE = 0.6
_LEAST_REPLACED_SHARE = 0.5
_LEAST_DEVIATIONS = 3
_LEAST_NEW_SENDERS = 5


class _Shift(NamedTuple):
    before: Int64s  # the requests that had the prefix
    since_s: float
    lost_per_s: float  # by which their rate fell
    remaining_share: float


def add_shifts(
    lineage: Lineage, breaks: Table, sender: Int64s, group: Int64s, among: Int64s
) -> None:
    """Look at the requests `among` of each group of senders apart."""
    finder, openers = _Finder(lineage, breaks, sender), among[~lineage.continues[among]]
    request, run = _visits(lineage, openers)
    parent = lineage.trace.tree.parent[run]
    for visits in grouped(np.arange(len(run)), parent, group[request], least=2 * _LEAST_REQUESTS):
        finder.at_fork(request[visits], run[visits], int(parent[visits[0]]))
    start = lineage.seen_run[lineage.threads.conversation[among]]
    for rows in grouped(among, start, group[among], least=2 * _LEAST_REQUESTS):
        finder.after_prefix(rows)


def _visits(lineage: Lineage, requests: Int64s) -> tuple[Int64s, Int64s]:
    """Each request with each run that it found, and the first that it added, in their order."""
    trace = lineage.trace
    rows, run = [requests[:0]], [requests[:0]]
    current = trace.last_run[requests].astype(np.int64)
    while len(requests := requests[current != NO_RUN]):
        current = current[current != NO_RUN]
        is_reached = trace.tree.parent[current] <= lineage.seen_run[requests]
        rows.append(requests[is_reached])
        run.append(current[is_reached])
        current = trace.tree.parent[current].astype(np.int64)
    order = np.argsort(np.concatenate(rows), kind="stable")
    return np.concatenate(rows)[order], np.concatenate(run)[order]


@dataclass(frozen=True)
class _Finder:
    lineage: Lineage
    breaks: Table
    sender: Int64s

    def at_fork(self, requests: Int64s, branch: Int64s, fork_run: int) -> None:
        """`requests` open threads, reach the end of `fork_run`, and go on into `branch`."""
        lineage, arrival_s = self.lineage, self.lineage.trace.arrival_s
        born_s = arrival_s[lineage.first_user[branch]]
        opens_branch = lineage.first_user[branch] == requests
        for places in grouped(np.arange(len(branch)), branch, least=_LEAST_REQUESTS):
            if not (shift := self._fall(requests, places, self._threads[0, requests[places]])):
                continue
            is_later = arrival_s[requests] > shift.since_s
            others = np.flatnonzero(is_later & (born_s > shift.since_s))
            usual = int((opens_branch & ~is_later & (branch != branch[places[0]])).sum())
            if weight := self._replacing_share(shift, requests, len(others), usual):
                variants, counts = np.unique(branch[others], return_counts=True)
                if shift.remaining_share < 0.1 and counts.max() > weight * len(others) / 2:
                    others, weight = others[branch[others] == variants[counts.argmax()]], 1.0
                rows = requests[others]
                onward, fork = self._past_lead_in(shift, rows, branch[others], fork_run)
                self._enter(shift, rows, onward, fork, weight, UNDECIDED)

    def after_prefix(self, requests: Int64s) -> None:
        """These threads all begin after one prefix. Their turns may stop building on each other."""
        lineage, arrival_s = self.lineage, self.lineage.trace.arrival_s
        continues = lineage.continues[requests]
        if continues.sum() < _LEAST_REQUESTS:
            return
        if shift := self._fall(requests, np.flatnonzero(continues), np.ones(continues.sum())):
            is_later = arrival_s[requests] > shift.since_s
            others, usual = requests[is_later & ~continues], int((~is_later & ~continues).sum())
            weight = self._replacing_share(shift, requests, len(others), usual)
            if weight and self.breaks.is_broken[others].mean() < weight / 2:
                earlier = requests[~is_later & ~continues]
                kind, fork_run = KINDS.index(BreakKind.SLIDING), lineage.seen_run[others[0]]
                branch = lineage.trace.last_run[others].astype(np.int64)
                self._enter(shift._replace(before=earlier), others, branch, fork_run, weight, kind)

    def _past_lead_in(
        self, shift: _Shift, rows: Int64s, branch: Int64s, fork_run: int
    ) -> tuple[Int64s, int]:
        """Fixed words often come with a value, such as "The time is". They are no new version."""
        lineage, trace, lead_in = self.lineage, self.lineage.trace, int(branch[0])
        had_tokens = np.median(lineage.seen_tokens[shift.before])
        missing_tokens = had_tokens - lineage.end_tokens[lead_in]
        is_short = missing_tokens > (had_tokens - lineage.end_tokens[fork_run]) / 2
        cut_tokens = np.median(trace.input_tokens[shift.before]) - np.median(
            trace.input_tokens[rows]
        )
        if np.ptp(branch) or not is_short or cut_tokens > missing_tokens / 4:
            return branch, fork_run
        onward = trace.last_run[rows].astype(np.int64)
        while (is_deeper := trace.tree.parent[onward] > lead_in).any():
            onward[is_deeper] = trace.tree.parent[onward[is_deeper]]
        return onward, lead_in

    def _fall(self, requests: Int64s, places: Int64s, turns: Floats) -> _Shift | None:
        """`turns` are the requests that each of `places` stands for."""
        change, times_s = fall_of(places, len(requests)), self.lineage.trace.arrival_s[requests]
        if change.evidence < _LEAST_EVIDENCE or change.marked_before < _LEAST_REQUESTS:
            return None
        since_s = float(times_s[change.place - 1])
        if not times_s[0] < since_s < times_s[-1]:
            return None
        count, before_s, after_s = change.marked_before, since_s - times_s[0], times_s[-1] - since_s
        remaining = turns[count:].sum() / after_s / (turns[:count].sum() / before_s)
        if remaining > _MOST_REMAINING_SHARE:
            return None
        return _Shift(
            requests[places[:count]], since_s, count / before_s * (1 - remaining), remaining
        )

    def _replacing_share(self, shift: _Shift, requests: Int64s, later: int, usual: int) -> float:
        """Of the `later` newcomers, the share beyond their `usual` rate, if that fills the gap."""
        first_s, last_s = self.lineage.trace.arrival_s[requests[[0, -1]]]
        later_s = last_s - shift.since_s
        stretch = later_s / (shift.since_s - first_s)
        excess = later - usual * stretch
        noise = np.sqrt(usual * stretch * (1 + stretch))
        least = max(_LEAST_REPLACED_SHARE * shift.lost_per_s * later_s, _LEAST_DEVIATIONS * noise)
        return float(excess / later) if excess >= least and later >= _LEAST_REQUESTS else 0.0

    def _enter(
        self, shift: _Shift, rows: Int64s, branch: Int64s, fork_run: int, weight: float, kind: int
    ) -> None:
        lineage, breaks, inputs = self.lineage, self.breaks, self.lineage.trace.input_tokens
        senders = np.unique(self.sender[rows])
        if (
            len(senders) < _LEAST_NEW_SENDERS
            and not np.isin(senders, self.sender[shift.before]).any()
        ):
            return  # one sender has stopped as another began
        by_depth = shift.before[np.argsort(lineage.seen_tokens[shift.before], kind="stable")]
        typical = by_depth[len(by_depth) // 2]
        expected: Floats = np.minimum(lineage.seen_tokens[typical], inputs[rows]).astype(float)
        (turns, seen, tokens), later_turns = self._threads[:, shift.before], self._threads[0, rows]
        has_lost_turns = later_turns.mean() - 1 < (turns.mean() - 1) / 4 or kind != UNDECIDED
        if has_lost_turns and breaks.is_broken[rows].mean() < weight / 4:
            expected = np.maximum(expected, seen.sum() / tokens.sum() * inputs[rows])
        lost = weight * np.maximum(expected - lineage.seen_tokens[rows], 0)
        is_new = ~breaks.is_broken[rows]
        rows = rows[is_new]
        breaks.is_broken[rows], breaks.earlier[rows], breaks.kind[rows] = True, typical, kind
        breaks.fork_run[rows], breaks.variant[rows] = fork_run, branch[is_new]
        breaks.lost_tokens[rows] = lost[is_new]
        breaks.confidence[rows] = CONFIDENCES.index(Confidence.LOW)

    @cached_property
    def _threads(self) -> Floats:
        """By its first request, a thread's turns, seen tokens and input tokens."""
        lineage, trace = self.lineage, self.lineage.trace
        amounts = (np.ones(len(trace)), lineage.seen_tokens, trace.input_tokens)
        return np.stack([np.bincount(lineage.threads.conversation, a, len(trace)) for a in amounts])
