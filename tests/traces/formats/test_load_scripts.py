"""Mooncake rows as aiperf and Dynamo's replay read them: delays, and sessions of new parts."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvtune.errors import InputError
from kvtune.traces.formats.base import session_rows
from kvtune.traces.io import json_records
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from tests.traces.formats.id_samples import lines
from tests.traces.samples import prompts, row, warnings


def turn(session, ids, **changes):
    return row(ids, None, session_id=session) | changes


@pytest.mark.parametrize("key", ["delay", "delay_ms"])
def test_a_delay_runs_from_the_assumed_end_of_the_turn_before(load, key):
    first = turn("a", [1], timestamp=1000, output_length=100)  # lasts 0.5 s + 100 / 50 s
    trace = load([first, turn("a", [1, 2], **{key: 1500})])
    assert trace.arrival_s.tolist() == [0, 4]
    assert trace.origin.settings["assumed_output_tokens_per_s"] == 50
    assert trace.origin.settings["session_rows"] == "whole"
    assert list(warnings(trace)) == ["invented_timing"]


def test_sessions_with_no_time_start_a_gap_apart(load):
    rows = [turn("a", [1], output_length=25), turn(None, [2]), turn("a", [1, 3]), turn("b", [4])]
    trace = load(rows, session_gap_s=5.0)
    assert trace.arrival_s.tolist() == [0, 1, 5, 10]
    assert list(warnings(trace)) == ["invented_timing"]
    assert "5 s apart" in warnings(trace)["invented_timing"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row([1]), turn(None, [1])], "line 2: timestamp is missing"),
        ([turn(None, [1]), row([1])], "line 2: timestamp is given, but earlier"),
        ([turn(None, [1], arrival_s=4)], "'arrival_s' may be the arrival time.*--column"),
        ([row([1]), turn("b", [1], wait_for=["r1"])], "line 2: .*timed by dependencies"),
        ([turn("a", [1]), turn("a", [1], delay=-1)], "line 2: delay is -1"),
    ],
)
def test_timing_that_cant_be_read(load, rows, message):
    with pytest.raises(InputError, match=message):
        load(rows)


def test_agentic_rows_with_timestamps_arrive_then(load):
    trace = load([row([1], 0, wait_for=[]), row([1, 2], 7000, wait_for=["r1"], delay=5)])
    assert trace.arrival_s.tolist() == [0, 7]
    assert not warnings(trace)


DELTAS = [
    turn("a", [1, 2], input_length=600, output_length=500),
    turn("a", [3], input_length=500, output_length=10),
    turn("a", [4], input_length=500),
    turn("b", [1, 2], input_length=600, output_length=500),
    turn("b", [3], input_length=500),
]


def test_new_parts_follow_their_sessions_prompts_and_outputs(load):
    trace = load(DELTAS)
    assert trace.input_tokens.tolist() == [600, 1600, 2110, 600, 1600]
    assert prompts(trace) == [[0], [0, 1, 2], [0, 1, 2, 3], [0], [0, 4, 5]]
    assert trace.origin.settings["session_rows"] == "delta"
    assert "0 of 2" in warnings(trace)["session_rows_are_deltas"]


def test_the_option_overrides_the_data(load):
    trace = load(DELTAS, session_rows="whole")
    assert trace.input_tokens.tolist() == [600, 500, 500, 600, 500]
    assert list(warnings(trace)) == ["invented_timing"]


@pytest.mark.parametrize(
    "rows",
    [
        [turn("a", [1], timestamp=0), turn("a", [2], timestamp=9)],  # a log, or a script
        [turn("a", [1], input_length=300), turn("a", [2], input_length=600)],  # no full block
        [turn("a", [1]), turn("a", [1, 2]), turn("a", [3]), turn("a", [4])],  # a mixture
        [turn("a", [1], hash_ids=None), turn("a", [1], hash_ids=None)],
    ],
)
def test_rows_that_could_be_either_need_the_option(load, rows):
    with pytest.raises(InputError, match="--session-rows whole or --session-rows delta"):
        load(rows)
    stated = [record["input_length"] for record in rows]
    assert load(rows, session_rows="whole").input_tokens.tolist() == stated
    assert load(rows, session_rows="delta").input_tokens[1] == stated[0] + 1 + stated[1]


def test_new_parts_out_of_order_are_refused(load):
    with pytest.raises(InputError, match="times run backwards"):
        load([turn("a", [1], timestamp=9), turn("a", [2], timestamp=0)], session_rows="delta")


def test_an_early_verdict_must_hold_to_the_end(load, monkeypatch):
    expected = load(DELTAS).fingerprint
    monkeypatch.setattr(session_rows, "MAX_HELD_BYTES", 500)  # two rows
    monkeypatch.setattr(json_records, "BATCH_BYTES", 1)
    assert load(DELTAS).fingerprint == expected
    with pytest.raises(InputError, match="--session-rows"):
        load([turn("c", [7]), turn("d", [8]), *DELTAS])


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(4, 11), st.integers(1, 6)), min_size=1)
)
def test_new_parts_give_the_blocks_of_prompts_spelled_out_in_tokens(tmp_path_factory, turns):
    rows, histories, numbers, expected = [], {}, {}, []
    for number, (name, new_tokens, output_tokens) in enumerate(turns):
        ids = list(range(-(-new_tokens // 4)))
        lengths = {"input_length": new_tokens, "output_length": output_tokens}
        rows.append(turn(name, ids, timestamp=number, **lengths))
        prompt = (*histories.get(name, ()), *range(new_tokens))
        histories[name] = (*prompt, *[name] * output_tokens)
        ends = range(4, len(prompt) + 1, 4)
        expected.append([numbers.setdefault(prompt[:end], len(numbers)) for end in ends])
    path = tmp_path_factory.getbasetemp() / "script.jsonl"
    path.write_text(lines(rows))
    options = ReadOptions(block_tokens=4, session_rows="delta")
    assert prompts(load_trace([path], options)) == expected
