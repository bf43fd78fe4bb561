"""The public traces and golden tables, under the folder that the `shared` fixture gives."""

import csv
from functools import cache

from kvtune.traces.load import load_trace
from tests.support.traces import trace_of

_PATHS = {
    "conversation": "traces/mooncake/conversation.jsonl",
    "synthetic": "traces/mooncake/synthetic.jsonl",
    "agentic": "traces/agentic",
    "edge": "golden/edge_trace.jsonl",
}


@cache
def shared_trace(shared, name):
    """Load a trace once a process. `zipf` has each key as a request of one block."""
    if name == "zipf":
        keys = (shared / "golden/zipf_keys.txt").read_text().split()
        return trace_of([[int(key)] for key in keys])
    return load_trace([shared / _PATHS[name]])


def golden_rows(shared, table):
    with (shared / "golden" / f"{table}.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    return rows
