"""How many slots a pool has, and how many a request needs to run in it alone."""

import numpy as np

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.traces.tree import Int64s


def usable_slots(setup: HybridSetup, pool_bytes: int) -> int:
    """One slot is vLLM's null block."""
    return max(pool_bytes // setup.layout.groups[0].slot_bytes - 1, 0)


def slots_to_run(setup: HybridSetup, tokens: Int64s) -> Int64s:
    slots, steps_in_flight = np.zeros_like(tokens), 1 + setup.is_async
    for group in setup.layout.groups:
        blocks = -(-tokens // group.block_tokens)
        if group.kind == "recurrent":
            blocks = np.minimum(blocks, 1 + 2 * steps_in_flight)
        elif group.kind != "full":
            held_tokens = group.window_tokens + steps_in_flight * setup.step_tokens
            blocks = np.minimum(blocks, -(-held_tokens // group.block_tokens) + 1)
        slots += blocks + bool(setup.match_tokens)  # for the block that it resumes inside
    return slots
