"""Token ids that share exactly what a trace's prompts share."""

import numpy as np

from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int64s

# Above Mistral's 1,000 control tokens, and inside Llama 2's vocabulary of 32,000.
TOKEN_IDS = range(1000, 30_000)

_FILLER_TOKENS = 2**20


class Prompts:
    """Each instance draws other tokens, so it hits nothing that an earlier one left in a cache.

    The runs and partial blocks that follow one prefix all start with different tokens, as long as
    there are fewer of them than ids.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._filler = np.random.default_rng().integers(len(TOKEN_IDS), size=_FILLER_TOKENS)
        parents = np.concatenate([trace.tree.parent, trace.last_run])
        first = self._filler.take(parents, mode="wrap") + _rank_among_equals(parents)
        self._first_of_run, self._first_of_tail = np.split(first % len(TOKEN_IDS), [-len(trace)])

    def of(self, request: int) -> Int64s:
        """An empty prompt becomes one token."""
        trace, tree, block_tokens = self._trace, self._trace.tree, self._trace.block_tokens
        tokens = np.empty(max(int(trace.input_tokens[request]), 1), np.int64)
        stop = int(trace.prompt_blocks[request]) * block_tokens
        self._fill(tokens[stop:], self._first_of_tail[request], trace.unique_blocks + request)
        run = trace.last_run[request]
        while run != NO_RUN:
            start = int(tree.depth[run]) * block_tokens
            self._fill(tokens[start:stop], self._first_of_run[run], int(tree.first_block[run]))
            run, stop = tree.parent[run], start
        return tokens + TOKEN_IDS.start

    def _fill(self, tokens: Int64s, first_token: int, block: int) -> None:
        start = block * self._trace.block_tokens % _FILLER_TOKENS
        self._filler.take(np.arange(start, start + len(tokens)), out=tokens, mode="wrap")
        tokens[:1] = first_token


def _rank_among_equals(values: np.ndarray) -> Int64s:
    order = np.argsort(values, kind="stable")
    ranks = np.empty(len(values), np.int64)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks
