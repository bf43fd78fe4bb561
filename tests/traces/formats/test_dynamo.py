import pytest

from kvtune.errors import InputError
from tests.traces.formats.id_samples import event
from tests.traces.samples import prompts, warnings

TOOL = {"schema": "dynamo.request.trace.v1", "event_type": "tool_start"}


def test_bare_and_wrapped_events_arrive_when_they_were_received(load):
    wrapped = {"timestamp": 1, "event": event("b", [1], 2, total_time_ms=9000)}
    trace = load([TOOL, event("a", [1, 2], 5, total_time_ms=250.0), wrapped, {"event": TOOL}])
    assert (trace.arrival_s.tolist(), trace.duration_s.tolist()) == ([0, 3], [9, 0.25])
    assert prompts(trace) == [[0], [0, 1]]
    assert list(warnings(trace)) == ["other_events", "requests_untraced"]
    assert "2 in all" in warnings(trace)["other_events"]


def test_the_earlier_schema_tells_agents_apart_by_trajectory(load):
    events = [
        event(number, [1], context={"session_id": "s", "trajectory_id": name})
        | {"schema": "dynamo.agent.trace.v1"}
        for number, name in enumerate("xyx")
    ]
    assert load(events).conversation.tolist() == [0, 1, 0]


def test_models_share_no_blocks(load):
    assert prompts(load([event(1, [1], model="a"), event(2, [1], model="b")])) == [[0], [1]]


def test_requests_without_hashes_take_the_block_size_of_the_others(load):
    unhashed = event(1, [], replay=None, input_tokens=130)
    trace = load([unhashed, event(2, [1], 1, block_tokens=64)])
    assert (trace.block_tokens, prompts(trace)) == (64, [[0, 1], [2]])
    assert "1 of 2" in warnings(trace)["missing_block_ids"]
    assert not load([unhashed]).origin.has_ids


def test_an_event_recorded_twice_counts_once(load):
    trace = load([event("a", [1]), event("a", [1]), event("a", [1], 9)])
    assert (len(trace), list(warnings(trace))) == (2, ["repeated_events", "requests_untraced"])


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([event(1, [1]) | {"schema": "dynamo.request.trace.v2"}], "v2', which kvtune can't read"),
        ([event(1, [1]), event(2, [1], block_tokens=64)], "line 2: trace_block_size is 64"),
        ([TOOL], "holds no requests"),
    ],
)
def test_what_is_refused_even_when_skipping(load, events, message):
    with pytest.raises(InputError, match=message):
        load(events, skip_bad_lines=True)
