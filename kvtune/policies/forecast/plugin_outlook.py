"""The forecast that the vLLM plug-in would make: no labels, and a bounded memory of old keys."""

from threading import Lock
from weakref import WeakKeyDictionary

import numpy as np

from kvtune.analysis.reuses import find_reuses
from kvtune.native.jit import kernel
from kvtune.native.structs import Table
from kvtune.policies.forecast.hazard import REMEMBERED_REQUESTS
from kvtune.policies.forecast.history import History
from kvtune.policies.forecast.outlook import Outlook
from kvtune.policies.forecast.plugin_rules import GENERATION_TOKENS, generation_chunks
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

_outlooks: "WeakKeyDictionary[Trace, dict[int, Outlook]]" = WeakKeyDictionary()
_learning = Lock()


def plugin_outlook(trace: Trace, capacity_blocks: int) -> Outlook:
    """Its history counts tokens where `Outlook.of` counts blocks."""
    blocks = max(-(-GENERATION_TOKENS // trace.block_tokens), generation_chunks(capacity_blocks))
    blocks = min(blocks, trace.unique_blocks + 1)
    with _learning:
        by_generation = _outlooks.setdefault(trace, {})
        if blocks not in by_generation:
            reuses = _remembered_reuses(trace, blocks)
            by_generation[blocks] = Outlook.learnt(_blank_history(trace), reuses, seed=0)
        return by_generation[blocks]


def _blank_history(trace: Trace) -> History:
    history = History.of(len(trace), block_tokens=1)
    history.requests["time_s"] = trace.arrival_s
    history.requests["blocks"] = trace.blocks * trace.block_tokens
    history.requests["input_tokens"] = trace.input_tokens
    history.requests["output_tokens"] = trace.output_tokens
    return history


def _remembered_reuses(trace: Trace, generation_blocks: int) -> Table:
    reuses, oldest = find_reuses(trace), np.zeros(len(trace), np.int64)
    _find_oldest_remembered(reuses, trace.blocks.astype(np.int64), generation_blocks, oldest)
    reuses = reuses[reuses.previous >= oldest[reuses.request]]
    reuses.depth *= trace.block_tokens
    reuses.blocks *= trace.block_tokens
    return reuses


@kernel
def _find_oldest_remembered(
    reuses: Table, blocks: Int64s, generation_blocks: int, oldest: Int64s
) -> None:
    """Fill in, for each request, the first request whose keys it would recognise."""
    older_since = newer_since = newer_blocks = row = 0
    for request in range(len(blocks)):
        oldest[request] = max(older_since, request - REMEMBERED_REQUESTS + 1)
        newer_blocks += blocks[request]
        while row < len(reuses) and reuses[row].request == request:
            if reuses[row].previous >= newer_since:
                newer_blocks -= reuses[row].blocks
            row += 1
        if newer_blocks >= generation_blocks:
            older_since, newer_since, newer_blocks = newer_since, request + 1, 0
