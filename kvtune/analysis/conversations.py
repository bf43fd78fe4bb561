"""Which requests continue which: from the file where it says, else from the prefix tree."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.reuses import find_reuses
from kvtune.native.structs import Table
from kvtune.traces.prefixes import NO_REQUEST
from kvtune.traces.shaping.steps import id_tokens
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.traces.tree import Int32s, Int64s


@dataclass(frozen=True)
class Conversations:
    """Per request. Nothing here depends on later requests, so online policies may use it."""

    conversation: Int64s  # named by its first request
    previous: Int64s  # the turn before, or NO_REQUEST
    turn: Int64s  # from 0
    inferred: bool


def conversation_of(trace: Trace) -> Int64s:
    """Number each request's conversation from 0, by first arrival. Infer those the file lacks."""
    stated = np.full(len(trace), UNKNOWN) if trace.conversation is None else trace.conversation
    previous = stated_previous_turns(stated)
    if (is_unknown := stated == UNKNOWN).any():
        previous[is_unknown] = infer_conversations(trace, find_reuses(trace)).previous[is_unknown]
    first_request = _from_previous_turns(previous.tolist(), bool(is_unknown.any())).conversation
    return np.unique(first_request, return_inverse=True)[1]


def previous_turns_of(trace: Trace) -> Int64s:
    """The latest earlier request of each one's conversation, or NO_REQUEST."""
    return stated_previous_turns(conversation_of(trace))


def is_last_turn(trace: Trace) -> NDArray[np.bool_]:
    """A conversation that the trace's end cuts off counts as ended."""
    return ~np.isin(np.arange(len(trace)), previous_turns_of(trace))


def find_conversations(trace: Trace, reuses: Table) -> Conversations:
    if trace.conversation is None or (trace.conversation == UNKNOWN).all():
        return infer_conversations(trace, reuses)
    return _from_previous_turns(stated_previous_turns(trace.conversation).tolist(), inferred=False)


def infer_conversations(trace: Trace, reuses: Table) -> Conversations:
    """Take a request as the next turn of the one that last used its deepest known block.

    It must repeat that prompt, but for the last block, be no shorter, and reach blocks that no
    other conversation has used: sharing a system prompt is not enough.
    """
    # Blocks that were split show no more than the ids that they came from.
    tokens = id_tokens(trace)
    to_repeat = ((trace.input_tokens // tokens - 1) * (tokens // trace.block_tokens)).tolist()
    input_tokens = trace.input_tokens.tolist()
    previous = [NO_REQUEST] * len(trace)
    private_from = [0] * len(trace)  # the depth below which only its conversation has been
    deepest = reuses[np.diff(reuses.request, prepend=NO_REQUEST) != 0]
    for request, earlier, depth, reused, _ in deepest.tolist():
        known, shared = depth + reused, max(private_from[earlier], depth)
        repeats = known >= to_repeat[earlier] and input_tokens[request] >= input_tokens[earlier]
        if repeats and known > shared:
            previous[request], private_from[request] = earlier, shared
        else:
            private_from[request] = known
    return _from_previous_turns(previous, inferred=True)


def stated_previous_turns(conversation: Int32s | Int64s) -> Int64s:
    by_conversation = np.argsort(conversation, kind="stable")
    labels = conversation[by_conversation]
    continues = (labels[1:] == labels[:-1]) & (labels[1:] != UNKNOWN)
    previous = np.full(len(conversation), NO_REQUEST)
    previous[by_conversation[1:][continues]] = by_conversation[:-1][continues]
    return previous


def _from_previous_turns(previous: list[int], inferred: bool) -> Conversations:
    conversation, turn = list(range(len(previous))), [0] * len(previous)
    for request, earlier in enumerate(previous):
        if earlier != NO_REQUEST:
            conversation[request], turn[request] = conversation[earlier], turn[earlier] + 1
    return Conversations(np.array(conversation), np.array(previous), np.array(turn), inferred)
