"""The shape of a workload: how often blocks return, how soon, and for whom."""

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import share
from kvtune.analysis.conversations import Conversations
from kvtune.native.structs import Table
from kvtune.records.analysis import ConversationStats, Spread
from kvtune.traces.prefixes import NO_REQUEST
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s


def spread_of(values: NDArray[np.number], weights: Int64s | None = None) -> Spread | None:
    if not len(values):
        return None
    quantiles = np.quantile(values, [0.5, 0.9, 0.99, 1], method="inverted_cdf", weights=weights)
    return Spread(float(np.average(values, weights=weights)), *map(float, quantiles))


def reuse_time_s(trace: Trace, reuses: Table) -> Spread | None:
    """The time since a block's last use, over all reused blocks."""
    waited_s = trace.arrival_s[reuses.request] - trace.arrival_s[reuses.previous]
    return spread_of(waited_s, reuses.blocks.astype(np.int64))


def new_blocks(trace: Trace, reuses: Table) -> Int64s:
    """The blocks of each request that no earlier one used."""
    return trace.blocks - np.bincount(reuses.request, reuses.blocks, len(trace)).astype(np.int64)


def one_off_blocks(trace: Trace) -> Int64s:
    """The blocks of each request that no other one uses."""
    tree = trace.tree
    # Only a leaf can have a single user: any other run ends where prompts part or one ends.
    # The spare entries absorb NO_RUN.
    users = np.bincount(trace.last_run % (len(tree.parent) + 1), minlength=len(tree.parent) + 1)
    users[tree.parent] = 0
    blocks = np.append(np.diff(tree.first_block), 0)
    return np.where(users == 1, blocks, 0)[trace.last_run].astype(np.int64)


def conversation_stats(
    trace: Trace, reuses: Table, conversations: Conversations
) -> ConversationStats:
    _, numbered, turns = np.unique(
        conversations.conversation, return_inverse=True, return_counts=True
    )
    footprint_blocks = np.sort(np.bincount(numbered, new_blocks(trace, reuses)))
    largest_tenth = footprint_blocks[-max(1, len(turns) // 10) :]
    follows = conversations.previous != NO_REQUEST
    gap_s = trace.arrival_s[follows] - trace.arrival_s[conversations.previous[follows]]
    return ConversationStats(
        count=len(turns),
        inferred=conversations.inferred,
        single_turn_ratio=float(np.mean(turns == 1)),
        turns=spread_of(turns),
        turn_gap_s=spread_of(gap_s),
        footprint_blocks=spread_of(footprint_blocks),
        top_tenth_footprint_ratio=share(largest_tenth.sum(), footprint_blocks.sum()),
    )
