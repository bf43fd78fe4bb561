"""From ids alone: turns that part from the one before them."""

import numpy as np

from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.breaks.table import CONFIDENCES, KINDS, new_breaks
from kvtune.analysis.conversations import stated_previous_turns
from kvtune.native.structs import Table
from kvtune.records.choices import BreakKind
from kvtune.records.explanation import Confidence
from kvtune.traces.prefixes import NO_REQUEST
from kvtune.traces.shaping.steps import id_tokens
from kvtune.traces.tree import Int64s

_LEAST_LOST_IDS = 2
_LEAST_RECURRING_SHARE = 0.25
_LEAST_LENGTH_RATIO = 0.6  # a much shorter prompt is a summary or a side call, and is new


def add_broken_turns(lineage: Lineage, breaks: Table, sender: Int64s) -> None:
    trace, seen = lineage.trace, lineage.seen_tokens
    inputs, before = trace.input_tokens, _turns_before(lineage)
    is_continued = np.zeros(len(trace), bool)
    is_continued[lineage.threads.previous[lineage.continues]] = True
    lost = np.minimum(inputs[before], inputs - trace.output_tokens[before]) - seen
    is_broken = (before != NO_REQUEST) & ~lineage.continues & ~is_continued[before]
    is_broken &= inputs >= _LEAST_LENGTH_RATIO * inputs[before]
    rows = np.flatnonzero(is_broken & (lost >= _LEAST_LOST_IDS * id_tokens(trace)))
    _enter(lineage, breaks, rows, before[rows], lost[rows])
    into_last_exchange = lineage.end_tokens[breaks.fork_run[rows]] - seen[before[rows]]
    is_follow_up = lineage.continues
    if trace.conversation is not None:
        is_follow_up &= trace.conversation[lineage.threads.previous] == trace.conversation
    at_end = rows[into_last_exchange >= 1 - is_follow_up[before[rows]]]
    breaks.kind[at_end] = KINDS.index(BreakKind.DROPPED_REASONING)
    # Now and then, a change to the last exchange is a user's edit. Turn after turn, it isn't.
    recurring = np.bincount(sender[at_end], np.isin(before[at_end], at_end))
    is_habit = recurring >= _LEAST_RECURRING_SHARE * np.bincount(sender[at_end])
    edits = at_end[~is_habit[sender[at_end]]]
    breaks[edits] = new_breaks(len(edits))


def add_dropped_answers(lineage: Lineage, breaks: Table) -> None:
    """Where a trace has the blocks of answers, it shows which ones the next turn lacks."""
    trace, before = lineage.trace, lineage.threads.previous
    kept_tokens = (trace.blocks * trace.block_tokens)[before]
    lost = np.minimum(kept_tokens, trace.input_tokens) - lineage.seen_tokens
    goes_on = lineage.continues & (trace.prompt_blocks > trace.prompt_blocks[before])
    rows = np.flatnonzero(goes_on & (lost >= _LEAST_LOST_IDS * id_tokens(trace)))
    _enter(lineage, breaks, rows, before[rows], lost[rows])
    breaks.kind[rows] = KINDS.index(BreakKind.DROPPED_REASONING)


def _turns_before(lineage: Lineage) -> Int64s:
    """Without labels, each of two requests in a row must go on from inside the last one's news."""
    trace, last_user, seen = lineage.trace, lineage.last_user, lineage.seen_tokens
    goes_on = (last_user != NO_REQUEST) & (seen > seen[last_user]) & ~lineage.continues
    goes_on &= trace.input_tokens > trace.input_tokens[last_user]
    goes_on &= lineage.first_user[lineage.seen_run] == last_user
    is_chained = goes_on & goes_on[last_user]
    inferred = np.where(is_chained, last_user, NO_REQUEST)
    if trace.conversation is None:
        return inferred
    stated = stated_previous_turns(trace.conversation)
    is_own = (last_user != NO_REQUEST) & (trace.conversation[last_user] == trace.conversation)
    return np.where(trace.conversation < 0, inferred, np.where(is_own, last_user, stated))


def _enter(lineage: Lineage, breaks: Table, rows: Int64s, earlier: Int64s, lost: Int64s) -> None:
    breaks.is_broken[rows], breaks.earlier[rows], breaks.lost_tokens[rows] = True, earlier, lost
    breaks.fork_run[rows], breaks.variant[rows] = lineage.partings(rows, earlier)
    breaks.confidence[rows] = CONFIDENCES.index(Confidence.MEDIUM)
