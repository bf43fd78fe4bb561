"""Write a Trace in the formats that the peers read."""

import json
from pathlib import Path

import numpy as np

from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int64s

_ORACLE_RECORD = np.dtype([("time_s", "<u4"), ("id", "<u8"), ("size", "<u4"), ("next", "<i8")])
_NEVER = -1


def write_oracle_general(trace: Trace, path: Path) -> None:
    """Write a record of size 1 for each block access, deepest block first within a request."""
    first_record = np.cumsum(trace.blocks) - trace.blocks
    next_record = np.full(trace.unique_blocks, _NEVER, np.int64)
    with path.open("wb") as file:
        # Going backwards gives each block's next access without holding the file in memory.
        for request in reversed(range(len(trace))):
            blocks = _prompt_blocks(trace, request)[::-1]
            records = np.empty(len(blocks), _ORACLE_RECORD)
            records["time_s"] = int(trace.arrival_s[request])
            records["id"] = blocks + 1
            records["size"] = 1
            records["next"] = next_record[blocks]
            next_record[blocks] = first_record[request] + 1 + np.arange(len(blocks))  # from 1
            file.seek(first_record[request] * _ORACLE_RECORD.itemsize)
            file.write(records.tobytes())


def write_mooncake(trace: Trace, path: Path) -> int:
    """Write the full blocks of each request that has any, and return how many requests do.

    kvcache-simulator would cache a partial block, which kvtune doesn't, so prompts are cut.
    """
    requests = np.flatnonzero(trace.blocks)
    with path.open("w", encoding="utf-8") as file:
        for request in requests:
            row = {
                "timestamp": round(trace.arrival_s[request] * 1000),
                "input_length": int(trace.blocks[request]) * trace.block_tokens,
                "output_length": int(trace.output_tokens[request]),
                "hash_ids": _prompt_blocks(trace, request).tolist(),
            }
            print(json.dumps(row, separators=(",", ":")), file=file)
    return len(requests)


def _prompt_blocks(trace: Trace, request: int) -> Int64s:
    tree = trace.tree
    blocks = np.empty(trace.blocks[request], np.int64)
    run = trace.last_run[request]
    while run != NO_RUN:
        own = np.arange(tree.first_block[run], tree.first_block[run + 1])
        blocks[tree.depth[run] : tree.depth[run] + len(own)] = own
        run = tree.parent[run]
    return blocks
