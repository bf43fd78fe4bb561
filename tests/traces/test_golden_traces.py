import csv

import pytest

from kvtune.traces.load import load_trace


def golden_counts(path, name):
    with path.open() as file:
        header, *rows = csv.reader(file)
    values = next(row[1:] for row in rows if row[0] == name)
    return {key: int(value) for key, value in zip(header[1:], values, strict=True) if value}


@pytest.mark.parametrize(
    ("table", "name", "path"),
    [
        ("traces.csv", "conversation", "mooncake/conversation.jsonl"),
        ("traces.csv", "synthetic", "mooncake/synthetic.jsonl"),
        ("traces.csv", "agentic", "agentic"),
        ("format_samples.csv", "weka_with_subagents.json", "formats/weka_with_subagents.json"),
        ("format_samples.csv", "bailian_13_rows.jsonl", "formats/bailian_13_rows.jsonl"),
        (
            "format_samples.csv",
            "dynamo_request_trace.jsonl.gz",
            "formats/dynamo_request_trace.jsonl.gz",
        ),
    ],
)
def test_totals_match_an_independent_reader(shared, table, name, path):
    expected = golden_counts(shared / "golden" / table, name)
    summary = load_trace([shared / "traces" / path]).summary()
    assert {key: getattr(summary, key) for key in expected} == expected


def test_ragpulse_in_blocks_keeps_the_reuse_of_its_segments(shared):
    """31.5% of tokens lie in reusable segments, and block edges lose a little of that."""
    expected = golden_counts(shared / "golden/format_samples.csv", "ragpulse")
    summary = load_trace([shared / "traces/formats/ragpulse"]).summary()
    assert (summary.requests, summary.block_tokens) == (expected["requests"], 16)
    reusable_tokens = 16 * (summary.block_accesses - summary.unique_blocks)
    assert 0.30 <= reusable_tokens / summary.input_tokens <= 0.316
