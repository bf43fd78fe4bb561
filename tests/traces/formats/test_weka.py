import json

import numpy as np
import pytest

from kvtune.errors import InputError
from tests.traces.samples import call, prompts, session, subagent, warnings


@pytest.mark.parametrize(("nested_s", "clock"), [((0, 4), "relative"), ((10, 14), "session")])
def test_subagents_on_either_clock(load, nested_s, clock):
    helper = subagent(10, call(nested_s[0], [1, 3]), call(nested_s[1], [1, 3, 4]))
    trace = load([session(call(0, [1], api_time=2.5), helper, call(12, [1, 2]))])
    assert trace.arrival_s.tolist() == [0, 10, 12, 14]
    assert prompts(trace) == [[0], [0, 1], [0, 2], [0, 1, 3]]
    assert trace.conversation.tolist() == [0, 1, 0, 1]
    assert trace.turn.tolist() == [0, 0, 1, 1]
    np.testing.assert_array_equal(trace.duration_s, [2.5, np.nan, np.nan, np.nan])
    assert trace.origin.settings["subagent_clock"] == clock
    assert not warnings(trace)


def test_relative_clocks_add_up_through_nesting(load):
    trace = load([session(call(0, [1]), subagent(10, subagent(5, call(1, [1]))))])
    assert trace.arrival_s.tolist() == [0, 16]


def test_sessions_and_models_share_no_blocks(load):
    trace = load([session(call(0, [1]), call(1, [1], model="other")), session(call(0, [1]))])
    assert prompts(trace) == [[0], [1], [2]]
    assert (trace.model.names, trace.model.codes.tolist()) == (("m", "other"), [0, 1, 0])


@pytest.mark.parametrize(("gap_s", "arrivals"), [(None, [0, 30, 40]), (0.0, [0, 0, 40])])
def test_sessions_start_a_gap_apart(load, gap_s, arrivals):
    trace = load([session(call(0, [1]), call(40, [1])), session(call(0, [1]))], session_gap_s=gap_s)
    assert trace.arrival_s.tolist() == arrivals
    assert trace.origin.settings["session_gap_s"] == arrivals[1]
    assert list(warnings(trace)) == ["invented_interleaving"]


def test_an_indented_session_reads_like_one_line(load):
    record = session(call(0, [1], model='a "}{" \\'), subagent(3, call(0, [1, 2])))
    assert load(json.dumps(record, indent=2)).fingerprint == load([record]).fingerprint


def test_a_claim_of_global_ids_is_not_trusted(load):
    trace = load([session(call(0, [1]), hash_id_scope="global")] * 2)
    assert trace.unique_blocks == 2
    assert "2 in all" in warnings(trace)["id_scope_ignored"]


def test_turns_recorded_twice_are_kept_with_a_warning(load):
    trace = load([session(call(0, [1], type="s"), call(1, [1]))])
    assert (len(trace), list(warnings(trace))) == (2, ["repeated_requests"])


def test_a_bad_session_is_named_or_left_out_whole(load):
    records = [session(call(0, [1]), subagent(1, call(0, [2], out=-1))), session(call(0, [1, 2]))]
    with pytest.raises(InputError, match="line 1: request 2: request 1: out is -1"):
        load(records)
    assert prompts(load(records, skip_bad_lines=True)) == [[0, 1]]


def test_subagents_nested_too_deeply(load):
    entry = call(0, [1])
    for _ in range(40):
        entry = subagent(0, entry)
    with pytest.raises(InputError, match="nested more than 32 deep"):
        load([session(entry)])


def test_ids_are_shared_on_request_unless_a_session_says_they_are_local(load):
    trace = load([session(call(0, [1]), hash_id_scope="global")] * 2, id_scope="shared")
    assert prompts(trace) == [[0], [0]]
    assert list(warnings(trace)) == ["invented_interleaving"]
    with pytest.raises(InputError, match="line 2: hash_id_scope is local"):
        load([session(call(0, [1]))] * 2, id_scope="shared")
