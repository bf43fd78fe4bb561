"""Traces and golden tables: generated ones in tests/golden, public ones under `shared`."""

import csv
import gzip
from functools import cache
from pathlib import Path

from kvtune.traces.load import load_trace
from tests.support.traces import trace_of

GOLDEN = Path(__file__).parents[1] / "golden"
_PATHS = {
    "conversation": "traces/mooncake/conversation.jsonl",
    "synthetic": "traces/mooncake/synthetic.jsonl",
    "agentic": "traces/agentic",
    "edge": "golden/edge_trace.jsonl",
}


@cache
def shared_trace(shared, name):
    """Load a trace once a process."""
    return load_trace([shared / _PATHS[name]])


@cache
def generated_trace(name):
    """`zipf_keys` has each key as a request of one block."""
    if name == "zipf_keys":
        return trace_of([[int(key)] for key in generated_lines("zipf_keys.txt.gz")])
    return load_trace([GOLDEN / f"{name}.jsonl.gz"])


def generated_lines(file_name):
    return gzip.decompress((GOLDEN / file_name).read_bytes()).splitlines()


def golden_rows(shared, table):
    with (shared / "golden" / f"{table}.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert rows
    return rows


def generated_rows(table):
    return golden_rows(GOLDEN.parent, table)
