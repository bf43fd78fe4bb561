import csv

import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace


def golden_counts(path, name):
    with path.open() as file:
        header, *rows = csv.reader(file)
    values = next(row[1:] for row in rows if row[0] == name)
    return dict(zip(header[1:], map(int, values), strict=True))


@pytest.mark.parametrize(
    ("table", "name", "path"),
    [
        ("traces.csv", "conversation", "mooncake/conversation.jsonl"),
        ("traces.csv", "synthetic", "mooncake/synthetic.jsonl"),
        ("traces.csv", "agentic", "agentic"),
        ("format_samples.csv", "weka_with_subagents.json", "formats/weka_with_subagents.json"),
    ],
)
def test_totals_match_an_independent_reader(shared, table, name, path):
    expected = golden_counts(shared / "golden" / table, name)
    summary = load_trace([shared / "traces" / path]).summary()
    assert {key: getattr(summary, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("path", "dialect"),
    [("bailian_13_rows.jsonl", "Bailian"), ("ragpulse/0_trace.jsonl", "RAGPulse")],
)
def test_real_look_alikes_are_refused(shared, path, dialect):
    with pytest.raises(InputError, match=dialect):
        load_trace([shared / "traces/formats" / path])
