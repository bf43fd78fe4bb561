"""Denning's working set: the distinct blocks of the requests in a sliding window."""

import numpy as np

from kvtune.native.structs import Table
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s


def working_set_blocks(trace: Trace, reuses: Table, window_s: float) -> Int64s:
    """Return the distinct blocks used in (t - window_s, t], taken after each request.

    A request's blocks count from its arrival until it leaves the window, except that a block
    used again before then counts for the later request instead.
    """
    requests = len(trace)
    # Whole microseconds, so that rounding can't move a request across the window's edge.
    arrival_us = np.rint(trace.arrival_s * 1e6)
    leaves_at = np.searchsorted(arrival_us, arrival_us + max(np.rint(window_s * 1e6), 1))
    handed_over = reuses[reuses.request < leaves_at[reuses.previous]]

    def total_at(request: Int64s, blocks: Int64s) -> Int64s:
        return np.bincount(request, blocks, requests + 1)[:requests].astype(np.int64)

    change = trace.blocks - total_at(leaves_at, trace.blocks)
    change -= total_at(handed_over.request, handed_over.blocks)
    change += total_at(leaves_at[handed_over.previous], handed_over.blocks)
    return np.cumsum(change)
