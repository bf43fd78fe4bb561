import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from tests.traces.samples import warnings


def round_of(*events):
    timed = [{"event_type": kind, "timestamp": f"2026-01-02T03:04:{s:02}Z"} for kind, s in events]
    return {"input_tokens_total": 90, "prefix_tokens": 80, "output_tokens": 9} | {
        "timing_events": timed
    }


def test_the_real_sample(shared):
    trace = load_trace([shared / "traces/formats/tracelab_rounds.jsonl"])
    totals = (trace.input_tokens.sum(), trace.output_tokens.sum())
    assert (len(trace), len(set(trace.conversation)), totals) == (19, 2, (514_012, 11_335))
    assert not trace.origin.has_ids


def test_a_round_is_sent_after_its_last_input(load):
    waiting = round_of(("tool_result", 5), ("tool_result", 8), ("text", 11), ("usage_report", 12))
    trace = load([round_of(("user_message", 1), ("text", 3)), waiting, round_of(("text", 20))])
    assert (trace.arrival_s.tolist(), trace.duration_s[:2].tolist()) == ([0, 7, 19], [2, 3])
    assert trace.served_hit_tokens.tolist() == [80] * 3
    assert "1 in all" in warnings(trace)["timed_by_output"]
    with pytest.raises(InputError, match=r"line 1: .*has no time"):
        load([round_of(("usage_report", 1))])


def test_a_gap_in_the_first_round_does_not_hide_the_format(load):
    with pytest.raises(InputError, match="line 1: input_tokens_total is missing"):
        load([round_of(("text", 1)) | {"input_tokens_total": None}])
