"""The forecast that the vLLM plug-in would make: no labels, and a bounded memory of old keys."""

from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np

from kvtune.analysis.reuses import find_reuses
from kvtune.engines.vllm.rules import VLLM_OFFLOAD
from kvtune.estimator.hazard import REMEMBERED_REQUESTS
from kvtune.estimator.history import History
from kvtune.estimator.plugin_rules import GENERATION_TOKENS, generation_chunks
from kvtune.native.jit import kernel
from kvtune.native.structs import Table
from kvtune.policies.forecast.outlook import Outlook
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int32s, Int64s

_outlooks: "WeakKeyDictionary[Trace, dict[int, Outlook]]" = WeakKeyDictionary()
_learning = Lock()


def plugin_outlook(trace: Trace, capacity_blocks: int) -> Outlook:
    """Its history counts tokens where `Outlook.of` counts blocks."""
    least_chunks = generation_chunks(capacity_blocks * trace.block_tokens // _chunk_tokens(trace))
    tokens = max(GENERATION_TOKENS, least_chunks * _chunk_tokens(trace))
    tokens = min(tokens, trace.unique_blocks * trace.block_tokens + 1)  # it never fills
    with _learning:
        by_generation = _outlooks.setdefault(trace, {})
        if tokens not in by_generation:
            reuses = _remembered_reuses(trace, tokens)
            by_generation[tokens] = Outlook.learnt(_blank_history(trace), reuses, seed=0)
        return by_generation[tokens]


def _chunk_tokens(trace: Trace) -> int:
    return max(VLLM_OFFLOAD.chunk_tokens // trace.block_tokens, 1) * trace.block_tokens


def _tokens_in_whole_chunks(trace: Trace, blocks: Int32s | Int64s) -> Int64s:
    tokens: Int64s = blocks.astype(np.int64) * trace.block_tokens
    return tokens - tokens % _chunk_tokens(trace)


def _blank_history(trace: Trace) -> History:
    history = History.of(len(trace), block_tokens=1)
    history.requests["time_s"] = trace.arrival_s
    history.requests["blocks"] = _tokens_in_whole_chunks(trace, trace.blocks)
    history.requests["input_tokens"] = trace.input_tokens
    history.requests["output_tokens"] = trace.output_tokens
    return history


def _remembered_reuses(trace: Trace, generation_tokens: int) -> Table:
    reuses, oldest = find_reuses(trace), np.zeros(len(trace), np.int64)
    ends = _tokens_in_whole_chunks(trace, reuses.depth + reuses.blocks)
    reuses.depth = _tokens_in_whole_chunks(trace, reuses.depth)
    reuses.blocks = ends - reuses.depth
    prompt_tokens = _tokens_in_whole_chunks(trace, trace.blocks)
    _find_oldest_remembered(reuses, prompt_tokens, generation_tokens, oldest)
    return reuses[(reuses.blocks > 0) & (reuses.previous >= oldest[reuses.request])]


@kernel
def _find_oldest_remembered(
    reuses: Table, prompt_tokens: Int64s, generation_tokens: int, oldest: Int64s
) -> None:
    """Fill in, for each request, the first request whose keys it would recognise."""
    older_since = newer_since = newer_tokens = row = 0
    for request in range(len(prompt_tokens)):
        oldest[request] = max(older_since, request - REMEMBERED_REQUESTS + 1)
        newer_tokens += prompt_tokens[request]
        while row < len(reuses) and reuses[row].request == request:
            if reuses[row].previous >= newer_since:
                newer_tokens -= reuses[row].blocks
            row += 1
        if newer_tokens >= generation_tokens:
            older_since, newer_since, newer_tokens = newer_since, request + 1, 0
