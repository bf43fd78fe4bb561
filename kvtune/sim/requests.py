"""Where each request stands, and what became of it."""

import numpy as np

from kvtune.native.structs import Table, new_table
from kvtune.policies.core.interface import NONE
from kvtune.traces.trace import Trace, kept_tokens
from kvtune.traces.tree import Int64s


def most_tokens(trace: Trace) -> Int64s:
    """The KV that each request holds at its end. An empty prompt counts as one token."""
    return kept_tokens(np.maximum(trace.input_tokens, 1), trace.output_tokens, keeps_output=True)


def new_requests(trace: Trace, output_can_be_hit: bool) -> Table:
    """An empty output counts as one token."""
    rows = new_table(
        len(trace),
        input_tokens=np.int32,
        final_tokens=np.int32,  # with all of its output
        known_blocks=np.int32,  # of its path in the tree
        findable_blocks=np.int32,  # of those, the ones that another request might hit
        tokens=np.int32,  # with its output so far
        computed_tokens=np.int32,
        reached_tokens=np.int32,  # the most that were ever computed
        pages=np.int32,
        pinned_blocks=np.int32,
        working_pages=np.int32,  # for its windows and states
        seat=np.int32,  # in a pool of slots
        next_waiting=np.int32,
        arrival_step=np.int64,  # that was running on its replica, or NONE
        is_in_step=np.bool_,
        was_looked_up=np.bool_,
        was_admitted=np.bool_,
        awaits_transfer=np.bool_,  # from the replica that has prefilled it
        replica=np.int32,  # that prefills it; NONE if it is never served
        routed_hit_tokens=np.int32,  # on arrival, where it went; 0 if there was no choice
        best_hit_tokens=np.int32,  # on arrival, on any replica
        hit_tokens=np.int32,  # at its first admission
        junction_tokens=np.int32,  # to which all but a resume point was cached then, or 0
        recomputed_tokens=np.int32,
        recompute_s=np.float64,
        ready_s=np.float64,  # when its load from a lower tier ends
        load_s=np.float64,  # for how long its loads have kept a link busy
        transfer_s=np.float64,
        expected_prefill=np.float64,  # in the unit of the router that expects it
        admitted_s=np.float64,
        prefilled_s=np.float64,
        taken_over_s=np.float64,  # by a decode replica
        first_token_s=np.float64,
        last_token_s=np.float64,
    )
    rows.input_tokens = rows.tokens = np.maximum(trace.input_tokens, 1)
    rows.final_tokens, rows.known_blocks, rows.replica = most_tokens(trace) + 1, trace.blocks, NONE
    rows.findable_blocks = trace.blocks if output_can_be_hit else trace.prompt_blocks
    return rows
