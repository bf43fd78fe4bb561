import json

import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from tests.traces.samples import prompts, row, warnings


def test_an_id_is_shared_only_under_the_same_parent(load):
    assert prompts(load([row([1, 2]), row([3, 4]), row([1, 4])])) == [[0, 1], [2, 3], [0, 4]]


def test_a_partial_block_is_dropped_whether_or_not_it_has_an_id(load):
    rows = [row([1, 2], input_length=600), row([1], input_length=600), row([9], input_length=20)]
    assert prompts(load(rows)) == [[0], [0], []]


def test_lengths_that_contradict_ids_name_the_likely_block_size(load):
    with pytest.raises(InputError, match=r"trace.jsonl, line 2: .*--block-size 16"):
        load([row([1]), row([1, 2], input_length=20)])
    assert load([row([1, 2], input_length=20)], block_tokens=16).unique_blocks == 1


def test_rows_may_carry_block_size_session_and_a_synthetic_mark(load):
    extra = {"input_length": 16, "block_size": 16, "synthetic": True}
    names_and_times = [("b", 5), ("a", 1), (None, 2), ("a", 9)]
    trace = load([row([1], time, session_id=name, **extra) for name, time in names_and_times])
    assert (trace.block_tokens, trace.origin.synthetic) == (16, True)
    assert trace.conversation.tolist() == [0, -1, 1, 0]
    assert trace.turn.tolist() == [0, -1, 0, 1]


def test_plain_rows_have_no_optional_columns_and_no_warnings(load):
    trace = load([row([1])])
    assert (trace.conversation, trace.model, trace.duration_s) == (None, None, None)
    assert not trace.origin.synthetic
    assert not trace.origin.warnings
    assert trace.origin.settings == {
        "format": "mooncake",
        "block_tokens": 512,
        "time_unit": "ms",
        "id_scope": "file",
        "skip_bad_lines": False,
    }


def test_block_sizes_must_agree(load):
    with pytest.raises(InputError, match="block_size is 512, but --block-size is 16"):
        load([row([1], block_size=512)], block_tokens=16)
    with pytest.raises(InputError, match="line 2: block_size is 256"):
        load([row([1]), row([1], block_size=256)], skip_bad_lines=True)


def test_unsorted_rows_are_sorted_with_ties_in_file_order(load):
    trace = load([row([1], 3000), row([2, 3], 1000), row([4, 5, 6], 1000)])
    assert trace.arrival_s.tolist() == [0, 0, 2]
    assert trace.blocks.tolist() == [2, 3, 1]
    assert "1 in all" in warnings(trace)["unsorted_input"]
    assert "line 2" in warnings(trace)["unsorted_input"]


@pytest.mark.parametrize(
    ("first", "second", "unit", "gap_s", "guessed"),
    [
        ("1750000000123456789", "1750000000123456790", "ns", 1e-9, False),
        ('"1750000000123456789"', '"1750000000123456790"', None, 1e-9, True),
        ("1750000000.123456789", "1750000000.123456790", "s", 1e-9, False),
        ("1750000000", "1750000002", None, 2, True),
        ("1750000000000.001", "1750000000000.002", None, 1e-6, False),
        ('"2025-01-02T03:04:05Z"', '"2025-01-02 04:04:05.000000001+01:00"', None, 1e-9, False),
    ],
)
def test_epoch_times_lose_nothing(load, first, second, unit, gap_s, guessed):
    lines = [json.dumps(row([1], "T")).replace('"T"', time) for time in (first, second)]
    trace = load("\n".join(lines), time_unit=unit)
    assert trace.arrival_s.tolist() == [0, gap_s]
    assert ("time_unit_guessed" in warnings(trace)) == guessed


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ((5, 1750000000000), "span more than ten years"),
        ((1750000000, 5), "line 2: .*--time-unit"),
        ((0, 10**30), "line 2: .*out of range"),
        ((0, "2025-01-02T03:04:05Z"), "line 2: .*mixes numbers and dates"),
        ((0, "01/02/2025"), "line 2: .*ISO 8601"),
    ],
)
def test_times_that_make_no_sense(load, times, message):
    with pytest.raises(InputError, match=message):
        load([row([1], time) for time in times])


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"chat_id": 4}, "bailian"),
        ({"messages": [], "hash_ids": None}, "openai"),
        ({"hash_ids": {"history": []}}, "ragpulse"),
    ],
)
def test_rows_of_other_formats_are_refused_even_when_skipping(load, change, name):
    with pytest.raises(InputError, match=f"line 2: .* marks the {name} format"):
        load([row([1]), row([1]) | change], skip_bad_lines=True)


def test_files_share_neither_ids_nor_sessions(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row([0, 1], session_id=1)))
    trace = load_trace([tmp_path])
    assert prompts(trace) == [[0, 1], [2, 3]]
    assert trace.conversation.tolist() == [0, 1]
    assert list(warnings(trace)) == ["separate_id_spaces"]
    joined = load_trace([tmp_path], ReadOptions(id_scope="shared"))
    assert prompts(joined) == [[0, 1], [0, 1]]
    assert joined.conversation.tolist() == [0, 0]
    assert not warnings(joined)


def test_dynamo_aliases(load):
    def aliased(time_ms, ids):
        return {"created_time": time_ms, "input_tokens": 600, "output_tokens": 7, "hash_ids": ids}

    trace = load([aliased(500, [1, 2]), aliased(2000, [1, 3])])
    assert prompts(trace) == [[0], [0]]
    assert (trace.arrival_s.tolist(), trace.output_tokens.tolist()) == ([0, 1.5], [7, 7])
    assert not warnings(trace)


def test_missing_ids_are_unknown_and_missing_outputs_are_zero(load):
    bare = {"timestamp": 0, "input_length": 1024}
    trace = load([row([1, 2]), bare, bare])
    assert prompts(trace) == [[0, 1], [2, 3], [4, 5]]
    assert trace.output_tokens.tolist() == [1, 0, 0]
    assert "2 of 3" in warnings(trace)["missing_block_ids"]
    assert "2 in all" in warnings(trace)["missing_output_lengths"]
    assert trace.origin.has_ids
    assert not load([bare]).origin.has_ids


def gmi(input_tokens, ids):
    return row(ids, "1750000000123456789", input_length=input_tokens)


def test_gmi_lengths_follow_the_ids(load):
    trace = load([gmi(110, [7, 8, 9]), gmi(140, [7, 8, 5]), gmi(60, [7, 6, 6])])
    assert (trace.block_tokens, trace.input_tokens.tolist()) == (32, [110, 96, 96])
    assert prompts(trace) == [[0, 1, 2], [0, 1, 3], [0, 4, 5]]
    assert "302 prompt tokens where the file states 310" in warnings(trace)["lengths_from_ids"]
    assert "block_size_guessed" in warnings(trace)


@pytest.mark.parametrize(
    ("rows", "size"), [([gmi(20, [1]), gmi(5120, list(range(10)))], 512), ([gmi(32, [1, 2])], 16)]
)
def test_a_log_that_only_looks_like_gmi_is_told_its_block_size(load, rows, size):
    with pytest.raises(InputError, match=f"--block-size {size}"):
        load(rows)
    assert "lengths_from_ids" not in warnings(load(rows, block_tokens=size))
