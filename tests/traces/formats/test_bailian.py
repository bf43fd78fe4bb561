"""Bailian's JSONL, libCacheSim's extension of it, and the same rows as `lcp`."""

import struct

import pytest
import zstandard

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from tests.traces.formats.id_samples import chat, lcp, lines
from tests.traces.samples import prompts, warnings

both_forms = pytest.mark.parametrize("write", [lines, lcp])


@both_forms
@pytest.mark.parametrize("order", [1, -1])
def test_conversations_follow_parents_in_any_order(load, write, order):
    parents = {1: -1, 2: 99, 3: 1, 4: 99, 5: 3}  # 99 is outside the slice
    rows = [chat(number, [1], number, parent) for number, parent in parents.items()]
    trace = load(write(rows[::order]))
    assert trace.conversation.tolist() == [0, 1, 0, 1, 0]
    assert trace.turn.tolist() == [0, 0, 1, 1, 2]
    assert list(warnings(trace)) == ([] if order == 1 else ["unsorted_input"])
    assert (trace.duration_s, trace.tenant) == (None, None)


def test_parents_in_a_circle_are_one_conversation(load):
    assert load([chat(1, [1], parent=2), chat(2, [1], parent=1)]).conversation.tolist() == [0, 0]


@both_forms
def test_the_extension_has_arrivals_sessions_and_users(load, write):
    rows = [
        chat(1, [1, 2], 6, timestamp_arrival=5, session_id=4, user_id=8, type="image"),
        chat(2, [1], 9, timestamp_arrival=2, session_id=4, user_id=7),
    ]
    trace = load(write(rows))
    assert (trace.arrival_s.tolist(), trace.duration_s.tolist()) == ([0, 3], [7, 1])
    assert (trace.conversation.tolist(), trace.tenant_ids) == ([0, 0], ("7", "8"))
    assert trace.request_type.names == ("text", "image")
    assert not warnings(trace)


@both_forms
def test_the_extension_takes_lengths_from_ids_that_disagree(load, write):
    trace = load(write([chat(1, [1, 2, 3, 4, 5], 6, timestamp_arrival=5, input_length=100)]))
    assert trace.input_tokens.tolist() == [80]
    assert "80 prompt tokens where the file states 100" in warnings(trace)["lengths_from_ids"]


@pytest.mark.parametrize("extension", [{}, {"timestamp_arrival": 0}])
def test_another_block_size_is_named(load, extension):
    rows = [chat(1, [1, 2], input_length=128, **extension)]
    with pytest.raises(InputError, match="--block-size 64"):
        load(rows)
    assert prompts(load(rows, block_tokens=64)) == [[0, 1]]


@both_forms
def test_an_arrival_after_completion_is_a_bad_row(load, write):
    with pytest.raises(InputError, match=r"(line|request) 2: the request arrives after"):
        load(write([chat(1, [1]), chat(2, [1], 1, timestamp_arrival=2)]))


def test_oddities_are_named(load):
    trace = load([chat(1, [1]), chat(1, [1], 2, timestamp_arrival=1)])
    assert set(warnings(trace)) == {"repeated_chat_ids", "missing_arrivals"}


ROWS = [chat(1, [1, 2], input_length=100), chat(2, [1], input_length=-1, output_length=-1)]
LCP = lcp(ROWS, block_tokens=64)


@pytest.mark.parametrize(("name", "write"), [("t.lcp", bytes), ("t.lcp.zst", zstandard.compress)])
def test_lcp_in_a_folder_with_its_own_block_size_and_absent_lengths(tmp_path, name, write):
    (tmp_path / name).write_bytes(write(LCP))
    trace = load_trace([tmp_path])
    assert (trace.block_tokens, trace.input_tokens.tolist()) == (64, [100, 64])
    assert prompts(trace) == [[0], [0]]
    assert list(warnings(trace)) == ["missing_output_lengths"]


FAULTS = {
    "request 2: the lcp file is truncated": LCP[:-1],
    "jsonl: the lcp file is truncated": LCP[:100],
    "other numbers of requests": LCP + LCP,
    "version 2": lcp(ROWS, version=2),
    "earlier layout": LCP[:80] + LCP[88:8184] + bytes(8) + LCP[8184:],
    "request 2: .* a block id is outside": LCP[:-16] + struct.pack("<Qq", 3, -1),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_damaged_lcp_is_refused_even_when_skipping(load, cause):
    with pytest.raises(InputError, match=cause):
        load(FAULTS[cause], skip_bad_lines=True)
