"""Which requests continue which: from the file where it says, else from the prefix tree."""

from dataclasses import dataclass

import numpy as np

from kvtune.native.structs import Table
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.traces.tree import Int64s

NO_REQUEST = -1


@dataclass(frozen=True)
class Conversations:
    """Per request. Nothing here depends on later requests, so online policies may use it."""

    conversation: Int64s  # named by its first request
    previous: Int64s  # the turn before, or NO_REQUEST
    turn: Int64s  # from 0
    inferred: bool


def find_conversations(trace: Trace, reuses: Table) -> Conversations:
    if trace.conversation is None or (trace.conversation == UNKNOWN).all():
        return infer_conversations(trace, reuses)
    by_conversation = np.argsort(trace.conversation, kind="stable")
    labels = trace.conversation[by_conversation]
    continues = (labels[1:] == labels[:-1]) & (labels[1:] != UNKNOWN)
    previous = np.full(len(trace), NO_REQUEST)
    previous[by_conversation[1:][continues]] = by_conversation[:-1][continues]
    return _from_previous_turns(previous.tolist(), inferred=False)


def infer_conversations(trace: Trace, reuses: Table) -> Conversations:
    """Take a request as the next turn of the one that last used its deepest known block.

    It must repeat that prompt, but for the last block, be no shorter, and reach blocks that no
    other conversation has used: sharing a system prompt is not enough.
    """
    blocks, input_tokens = trace.blocks.tolist(), trace.input_tokens.tolist()
    previous = [NO_REQUEST] * len(trace)
    private_from = [0] * len(trace)  # the depth below which only its conversation has been
    deepest = reuses[np.diff(reuses.request, prepend=NO_REQUEST) != 0]
    for request, earlier, depth, reused, _ in deepest.tolist():
        known, shared = depth + reused, max(private_from[earlier], depth)
        repeats = known >= blocks[earlier] - 1 and input_tokens[request] >= input_tokens[earlier]
        if repeats and known > shared:
            previous[request], private_from[request] = earlier, shared
        else:
            private_from[request] = known
    return _from_previous_turns(previous, inferred=True)


def _from_previous_turns(previous: list[int], inferred: bool) -> Conversations:
    conversation, turn = list(range(len(previous))), [0] * len(previous)
    for request, earlier in enumerate(previous):
        if earlier != NO_REQUEST:
            conversation[request], turn[request] = conversation[earlier], turn[earlier] + 1
    return Conversations(np.array(conversation), np.array(previous), np.array(turn), inferred)
