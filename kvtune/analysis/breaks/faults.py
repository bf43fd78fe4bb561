"""Broken prefixes, gathered by who sends them and by how they break."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.breaks.passages import PromptComparer
from kvtune.analysis.breaks.shifts import add_shifts
from kvtune.analysis.breaks.table import KINDS, UNDECIDED, grouped, new_breaks
from kvtune.analysis.breaks.turns import add_broken_turns, add_dropped_answers
from kvtune.analysis.change_point import rise_of
from kvtune.native.structs import Table
from kvtune.records.choices import BreakKind
from kvtune.traces.texts import NO_TEXT
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

_LEAST_REQUESTS = 5
_LEAST_LOST_SHARE = 0.02  # of what its sender has had computed since it began
_MOST_ITEMS = 64  # among which prompts are reordered
_MOST_SENDERS = 20
_LEAST_EVIDENCE = 8
_LEAST_RETURNING_SHARE = 0.25
_VERSION = KINDS.index(BreakKind.NEW_VERSION)


class Fault(NamedTuple):
    kind: BreakKind
    requests: Int64s
    example: int
    lost_tokens: int


class Breakage(NamedTuple):
    breaks: Table
    faults: list[Fault]  # worst first

    @property
    def changed_tokens(self) -> Int64s:
        """By request. A new version's tokens are new ones."""
        return np.asarray(self.breaks.lost_tokens * (self.breaks.kind != _VERSION))


def find_breakage(lineage: Lineage) -> Breakage:
    trace, sender = lineage.trace, _senders(lineage.trace)
    breaks = new_breaks(len(trace))
    add_broken_turns(lineage, breaks, sender)
    add_shifts(lineage, breaks, sender, sender, np.arange(len(trace)))
    if sender.any():  # a client's release can break many senders, each too small to show it
        is_hit = np.bincount(sender, breaks.is_broken) >= _LEAST_REQUESTS
        add_shifts(lineage, breaks, sender, 0 * sender, np.flatnonzero(~is_hit[sender]))
    _classify(lineage, breaks, sender)
    if trace.content and (has_text := trace.content.prompt != NO_TEXT).any():
        by_text = new_breaks(len(trace))
        PromptComparer(trace.content).add_breaks(lineage, by_text)
        _excuse_first_prompts(lineage, by_text, sender)
        _mark_versions(by_text, sender)
        _mark_second_orders(lineage, breaks, by_text, sender)
        # Text decides. But only the ids show that a version has taken the place of another.
        is_past_version = by_text.is_broken & (by_text.fork_run > breaks.fork_run)
        is_decided = has_text & ((breaks.kind != _VERSION) | is_past_version)
        breaks[is_decided] = by_text[is_decided]
    if trace.keeps_output:
        add_dropped_answers(lineage, breaks)

    faults, is_left = [], breaks.is_broken.copy()
    for group, is_eligible in _passes(breaks, sender):
        for fault in _faults(lineage, breaks, group, np.flatnonzero(is_left & is_eligible)):
            faults.append(fault)
            is_left[fault.requests] = False
    faults.sort(key=lambda fault: (fault.kind is BreakKind.NEW_VERSION, -fault.lost_tokens))
    return Breakage(breaks, faults)


def _senders(trace: Trace) -> Int64s:
    """Numbered from 0: tenants, or else each model's types of request."""
    columns = [labels.codes for labels in (trace.model, trace.request_type) if labels]
    keys = np.zeros(len(trace), np.int64)
    for codes in columns if trace.tenant is None else [trace.tenant]:
        keys = keys * (codes.max() + 2) + codes + 1
    return np.unique(keys, return_inverse=True)[1]


def _passes(breaks: Table, sender: Int64s) -> list[tuple[Int64s, NDArray[np.bool_]]]:
    """Each sender apart, and then all together. Where very many break alike, it is their client."""
    rows, is_own = np.flatnonzero(breaks.is_broken), breaks.is_broken.copy()
    for alike in grouped(rows, breaks.fork_run[rows], least=_MOST_SENDERS):
        is_own[alike] = len(np.unique(sender[alike])) <= _MOST_SENDERS
    return [(sender, is_own), (0 * sender, breaks.is_broken)][: 1 + sender.any()]


def _classify(lineage: Lineage, breaks: Table, sender: Int64s) -> None:
    """Tell the kinds apart by what follows each fork, over all who break there."""
    for group, is_eligible in _passes(breaks, sender):
        undecided = np.flatnonzero(is_eligible & (breaks.kind == UNDECIDED))
        for rows in grouped(undecided, group[undecided], least=_LEAST_REQUESTS):
            for alike in grouped(rows, breaks.fork_run[rows], least=_LEAST_REQUESTS):
                if breaks.kind[alike[0]] != UNDECIDED:
                    continue
                kind = _kind_at_fork(lineage.trace, breaks[alike], alike)
                if kind is BreakKind.REORDERED:  # two orders can also part at any later item
                    later = rows[(rows >= alike[0]) & (breaks.kind[rows] == UNDECIDED)]
                    shared, _ = lineage.partings(later, np.full_like(later, alike[0]))
                    alike = later[shared >= breaks.fork_run[alike[0]]]
                breaks.kind[alike] = KINDS.index(kind)
    breaks.kind[breaks.is_broken & (breaks.kind == UNDECIDED)] = KINDS.index(BreakKind.REWRITTEN)


def _kind_at_fork(trace: Trace, breaks: Table, rows: Int64s) -> BreakKind:
    _, first, variant, uses = np.unique(breaks.variant, True, True, True)
    if uses.max() >= 0.9 * len(rows):
        return BreakKind.NEW_VERSION
    times_s = trace.arrival_s[rows]
    comes_back = (times_s - times_s[first][variant] > np.ptp(times_s) / 4).mean() > 0.25
    if comes_back and np.sort(uses)[-_MOST_ITEMS:].sum() >= 0.8 * len(rows):
        return BreakKind.REORDERED  # a value that tells the time never comes back
    if trace.conversation is None:
        return BreakKind.VARYING_VALUE
    is_turn = trace.conversation[rows] == trace.conversation[breaks.earlier]
    grown_tokens = (trace.input_tokens + trace.output_tokens)[breaks.earlier]
    if (is_turn & (trace.input_tokens[rows] < grown_tokens)).sum() > 0.25 * max(is_turn.sum(), 4):
        return BreakKind.SLIDING
    is_one_conversation = len(np.unique(trace.conversation[rows])) == 1 and is_turn.all()
    return BreakKind.REWRITTEN if is_one_conversation else BreakKind.VARYING_VALUE


def _mark_versions(breaks: Table, sender: Int64s) -> None:
    """A value that takes only one or two new forms doesn't vary."""
    rows = np.flatnonzero(breaks.is_broken & (breaks.kind == KINDS.index(BreakKind.VARYING_VALUE)))
    for alike in grouped(rows, sender[rows], least=_LEAST_REQUESTS):
        if len(np.unique(breaks.variant[alike])) <= 2:
            breaks.kind[alike] = _VERSION


def _excuse_first_prompts(lineage: Lineage, breaks: Table, sender: Int64s) -> None:
    """A regular sender's own form of a common template costs only once."""
    _, first = np.unique(sender, return_index=True)
    rows = first[np.bincount(sender, ~lineage.continues) >= _LEAST_REQUESTS]
    breaks[rows] = new_breaks(len(rows))


def _mark_second_orders(lineage: Lineage, by_ids: Table, by_text: Table, sender: Int64s) -> None:
    """To ids, two orders that take turns look like a version that is half rolled out."""
    rows = np.flatnonzero(by_ids.is_broken & (by_ids.kind == _VERSION))
    for alike in grouped(rows, sender[rows], by_ids.fork_run[rows], least=_LEAST_REQUESTS):
        first = by_text[alike[0]]
        if not (first.is_broken and first.kind == KINDS.index(BreakKind.REORDERED)):
            continue
        later = alike[0] + np.flatnonzero(sender[alike[0] :] == sender[alike[0]])
        shared, _ = lineage.partings(later, np.full_like(later, first.earlier))
        if (shared > first.fork_run).mean() > _LEAST_RETURNING_SHARE:
            free = alike[~by_text.is_broken[alike]]
            by_text[free] = first
            by_text.lost_tokens[free], by_ids.kind[alike] = 0, first.kind


def _faults(lineage: Lineage, breaks: Table, group: Int64s, rows: Int64s) -> list[Fault]:
    unseen_tokens, faults = lineage.trace.input_tokens - lineage.seen_tokens, []
    by_group = np.argsort(group, kind="stable")
    starts = np.searchsorted(group[by_group], np.arange(group.max() + 2))
    keys = breaks.kind[rows], breaks.varies_in_dialogue[rows], group[rows]
    for alike in grouped(rows, *keys, least=_LEAST_REQUESTS):
        sent = by_group[starts[group[alike[0]]] : starts[group[alike[0]] + 1]]
        rise = rise_of(np.searchsorted(sent, alike), len(sent))
        # Before a real onset, breaks are far rarer. Otherwise the load has only changed.
        is_onset = rise.marked_before / max(rise.place, 1) < 0.2 * (
            len(alike) - rise.marked_before
        ) / (len(sent) - rise.place)
        alike = (
            alike[rise.marked_before :] if is_onset and rise.evidence >= _LEAST_EVIDENCE else alike
        )
        kind, lost_tokens = KINDS[breaks.kind[alike[0]]], int(breaks.lost_tokens[alike].sum())
        is_large = lost_tokens >= _LEAST_LOST_SHARE * unseen_tokens[sent[sent >= alike[0]]].sum()
        if len(alike) >= _LEAST_REQUESTS and (is_large or kind is BreakKind.NEW_VERSION):
            faults.append(Fault(kind, alike, _example(lineage, breaks, alike), lost_tokens))
    return faults


def _example(lineage: Lineage, breaks: Table, rows: Int64s) -> int:
    """The first that breaks at the earliest of the common places, or else one in the middle."""
    positions = lineage.end_tokens[breaks.fork_run[rows]]
    _, first, counts = np.unique(positions, return_index=True, return_counts=True)
    is_common = counts >= max(len(rows) / 20, min(_LEAST_REQUESTS, counts.max()), 2)
    if is_common.any():
        return int(rows[first[is_common.argmax()]])
    return int(rows[np.argsort(positions, kind="stable")[len(rows) // 2]])
