"""Token ids that share exactly what a trace's prompts share."""

from dataclasses import replace

import numpy as np

from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Chains, Int64s, build_tree, first_visitors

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


def prompts_only(trace: Trace) -> Trace:
    """Take generated blocks off each request. Later prompts still have them, and share them."""
    if not trace.keeps_output:
        return trace
    tree, blocks, run = trace.tree, trace.prompt_blocks, trace.last_run.copy()
    while (is_output := (run != NO_RUN) & (tree.depth[run] >= blocks)).any():
        run[is_output] = tree.parent[run[is_output]]
    is_used = first_visitors(tree.parent, run) < len(trace)
    chain = np.append(np.cumsum(is_used) - 1, NO_RUN)
    chains = Chains(chain[tree.parent[is_used]], tree.depth[is_used].astype(np.int64))
    tree, last_run = build_tree(chains, chain[run], blocks)
    settings = trace.origin.settings
    steps = [step for step in settings.get("shaping", ()) if "generated_tokens" not in step]
    origin = replace(trace.origin, settings=settings | {"shaping": steps})
    return replace(trace, tree=tree, last_run=last_run, keeps_output=False, origin=origin)


def _rank_among_equals(values: np.ndarray) -> Int64s:
    order = np.argsort(values, kind="stable")
    ranks = np.empty(len(values), np.int64)
    ranks[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return ranks
