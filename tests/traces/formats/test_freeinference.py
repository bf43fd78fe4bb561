import pytest

from kvtune.errors import InputError
from tests.traces.formats.id_samples import agent_session, step
from tests.traces.samples import prompts, warnings


def test_nested_subagents_are_conversations_on_the_same_clock(load):
    helper = [step([1, 3], 2, helper=[step([1, 3, 4], 3)])]
    trace = load([agent_session(step([1], 1, helper), step([1, 2], 9), user="u-77")])
    assert trace.arrival_s.tolist() == [0, 1, 2, 8]
    assert prompts(trace) == [[0], [0, 1], [0, 1, 2], [0, 3]]
    assert trace.conversation.tolist() == [0, 1, 2, 0]
    assert (trace.tenant.tolist(), trace.tenant_ids) == ([0] * 4, ("u-77",))
    assert trace.duration_s.tolist() == [1.5] * 4
    assert not warnings(trace)


def test_ids_hold_for_one_week_and_one_model(load):
    sessions = [agent_session(step([1]), week=week) for week in ("w1", "w2", "w1")]
    trace = load([*sessions, agent_session(step([1], model="other"))])
    assert prompts(trace) == [[0], [1], [0], [2]]
    assert list(warnings(trace)) == ["ids_restart_weekly"]


def test_every_id_is_a_full_block_whatever_the_provider_counted(load):
    counted = [step([1, 2], provider_tokens={"prompt": n, "completion": 1}) for n in (20, 40, 70)]
    trace = load([agent_session(*counted, step([1, 2], provider_tokens=None))])
    assert trace.input_tokens.tolist() == [32, 40, 32, 32]
    assert "104 prompt tokens where the file states 130" in warnings(trace)["lengths_from_ids"]
    assert "1 in all" in warnings(trace)["missing_output_lengths"]


def test_a_bad_session_is_named_or_left_out_whole(load):
    bad = agent_session(step([1]), step([1], helper=[step([2], end_ms=0)]))
    with pytest.raises(InputError, match="line 1: request 2: request 1: end_ms is before"):
        load([bad])
    assert len(load([bad, agent_session(step([1]))], skip_bad_lines=True)) == 1


def test_what_cant_be_read(load):
    with pytest.raises(InputError, match="week is missing"):
        load([agent_session(step([1]), week=None)])
    with pytest.raises(InputError, match="--block-size 16"):
        load([agent_session(step([1, 2, 3]))], block_tokens=64)
    deep = step([1])
    for _ in range(34):
        deep = step([1], helper=[deep])
    with pytest.raises(InputError, match="nested more than 32 deep"):
        load([agent_session(deep)])
