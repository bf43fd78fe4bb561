"""How each request relates to earlier ones in the prefix tree."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.conversations import Conversations, infer_conversations
from kvtune.analysis.reuses import find_reuses
from kvtune.native.structs import Table
from kvtune.traces.prefixes import NO_REQUEST, deepest_seen_runs, end_depths
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Int64s, first_visitors


@dataclass(frozen=True)
class Lineage:
    """Arrays are by request."""

    trace: Trace
    reuses: Table
    threads: Conversations  # requests that repeat an earlier one's whole prompt
    seen_run: Int32s  # after which its new blocks begin
    seen_tokens: Int64s  # what an unlimited cache hits
    last_user: Int64s  # of its deepest seen block
    first_user: Int64s  # by run
    end_tokens: Int64s  # by run, and 0 for NO_RUN

    @classmethod
    def of(cls, trace: Trace) -> Self:
        reuses, tree = find_reuses(trace), trace.tree
        first_user = first_visitors(tree.parent, trace.last_run)
        seen_run = deepest_seen_runs(tree, trace.last_run, first_user)
        end_tokens = end_depths(tree) * trace.block_tokens
        seen_tokens = np.minimum(end_tokens[seen_run], trace.prompt_blocks * trace.block_tokens)
        last_user = np.full(len(trace), NO_REQUEST)
        last_user[reuses.request[::-1]] = reuses.previous[::-1]
        threads = infer_conversations(trace, reuses)
        return cls(trace, reuses, threads, seen_run, seen_tokens, last_user, first_user, end_tokens)

    @property
    def continues(self) -> NDArray[np.bool_]:
        return np.asarray(self.threads.previous != NO_REQUEST)

    def partings(self, requests: Int64s, others: Int64s) -> tuple[Int64s, Int64s]:
        """The last run that each pair shares, and the first that is only the request's."""
        parent, last_run = self.trace.tree.parent, self.trace.last_run.astype(np.int64)
        own, other, below = last_run[requests], last_run[others], np.full(len(requests), NO_RUN)
        pending = np.arange(len(requests))
        while len(pending := pending[own[pending] != other[pending]]):
            is_deeper = own[pending] > other[pending]  # a parent comes before its children
            ours, theirs = pending[is_deeper], pending[~is_deeper]
            below[ours], own[ours] = own[ours], parent[own[ours]]
            other[theirs] = parent[other[theirs]]
        return own, below
