"""Where each request stands, and what became of it."""

import numpy as np

from kvtune.native.structs import Table, new_table
from kvtune.policies.core.interface import NONE
from kvtune.traces.trace import Trace


def new_requests(trace: Trace) -> Table:
    """An empty prompt counts as one token, and so does an empty output."""
    rows = new_table(
        len(trace),
        input_tokens=np.int32,
        final_tokens=np.int32,  # with all of its output
        known_blocks=np.int32,  # of its path in the tree
        tokens=np.int32,  # with its output so far
        computed_tokens=np.int32,
        reached_tokens=np.int32,  # the most that were ever computed
        pages=np.int32,
        pinned_blocks=np.int32,  # of those pages, the ones that others can find
        next_waiting=np.int32,
        is_in_step=np.bool_,
        ready_s=np.float64,  # when its load from a lower tier ends
        load_s=np.float64,  # for how long its loads have kept a link busy
        backlog_s=np.float64,  # the prefill time that the router expected of it
        replica=np.int32,  # NONE if it can never fit
        routed_hit_tokens=np.int32,  # on arrival, where it went
        best_hit_tokens=np.int32,  # on arrival, on any replica
        hit_tokens=np.int32,  # at its first admission
        loaded_tokens=np.int32,  # of those, from lower tiers
        recomputed_tokens=np.int32,
        left_before=np.int32,  # how many its replica had admitted when it first left the batch
        admitted_s=np.float64,
        first_token_s=np.float64,
        last_token_s=np.float64,
    )
    rows.input_tokens = rows.tokens = np.maximum(trace.input_tokens, 1)
    rows.final_tokens = rows.input_tokens + np.maximum(trace.output_tokens, 1)
    rows.known_blocks, rows.replica = trace.blocks, NONE
    return rows
