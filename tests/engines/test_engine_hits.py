"""Hit tokens beside those of the engines' own classes."""

from functools import partial

import pytest

from kvtune.policies.registry import POLICIES
from tests.support.replays import hits
from tests.support.shared_data import generated_rows, generated_trace, golden_rows, shared_trace

MEASURED = [
    "vllm-lru",
    "vllm-offload-lru",
    "vllm-offload-arc",
    "sglang-lru",
    "sglang-lfu",
    "sglang-slru",
    "sglang-tlru",
]
# As a share of the engine's hits. Every other row must match to the token.
TOLERANCES = {
    ("vllm-lru", "agentic"): 0.0001,
    ("vllm-lru", "edge"): 0.02,
}


def name_in(row):
    return row["policy"].partition(":")[0]


def assert_hits_match(name, table, trace_named):
    rows = [row for row in table if name_in(row) == name]
    assert rows
    wrong = []
    for row in rows:
        trace, expected = trace_named(row["trace"]), int(row["hit_tokens"])
        found = sum(hits(trace, row["policy"], int(row["capacity_blocks"]))) * trace.block_tokens
        if abs(found - expected) > TOLERANCES.get((name, row["trace"]), 0) * expected:
            wrong.append((row, found))
    assert not wrong


@pytest.mark.parametrize("name", MEASURED)
def test_hits_on_generated_traces_are_the_engines(name):
    assert_hits_match(name, generated_rows("engine_hits"), generated_trace)


@pytest.mark.parametrize("name", MEASURED)
def test_hits_on_public_traces_are_the_engines(shared, name):
    assert_hits_match(name, golden_rows(shared, "engine_hits"), partial(shared_trace, shared))


def test_every_generated_row_is_compared():
    assert {name_in(row) for row in generated_rows("engine_hits")} == set(MEASURED)
    assert set(MEASURED) <= set(POLICIES)


def test_every_public_row_is_compared(shared):
    assert {name_in(row) for row in golden_rows(shared, "engine_hits")} == set(MEASURED)
