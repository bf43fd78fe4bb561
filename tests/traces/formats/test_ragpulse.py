import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from tests.traces.formats.id_samples import length_table, lines, question
from tests.traces.samples import prompts, warnings

SEGMENT_TOKENS = {0: 0, 1: 1, 2: 3, 3: 4, 4: 9}


def folder(path, rows, tables):
    for number, records in enumerate([rows, *tables]):
        (path / f"{number}.jsonl").write_text(lines(records))
    return path


@settings(max_examples=60)
@given(st.lists(st.tuples(st.lists(st.integers(0, 4), max_size=4), st.integers(0, 6)), max_size=9))
def test_blocks_are_those_of_prompts_spelled_out_in_tokens(tmp_path_factory, drawn):
    rows, numbers, expected = [], {}, []
    for row, (segments, uncovered) in enumerate([([4], 0), *drawn]):
        tokens = [segment for segment in segments for _ in range(SEGMENT_TOKENS[segment])]
        prompt = (*tokens, *[f"own to {row}"] * uncovered)
        rows.append(question(len(prompt), passages_ids=segments))
        ends = range(4, len(prompt) + 1, 4)
        expected.append([numbers.setdefault(prompt[:end], len(numbers)) for end in ends])
    path = folder(tmp_path_factory.mktemp("rag"), rows, [length_table(SEGMENT_TOKENS)])
    assert prompts(load_trace([path], ReadOptions(block_tokens=4))) == expected


TABLES = [length_table({1: 40}, "sys_prompt_id"), length_table({2: 8, 3: 8}, "user_input_id")]
ROWS = [question(48, user_input=[2], sys_prompt=[1]), question(48, sys_prompt=[1], user_input=[3])]


def test_the_system_prompt_comes_first_whatever_the_order_of_keys(tmp_path):
    trace = load_trace([folder(tmp_path, ROWS, TABLES)])
    assert prompts(trace) == [[0, 1, 2], [0, 1, 3]]
    assert trace.turn.tolist() == [0, 1]
    assert list(warnings(trace)) == ["segment_order_assumed"]


@pytest.mark.parametrize(("name", "lacking"), [("0", "tables"), ("1", "trace")])
def test_one_file_alone_points_to_the_folder(tmp_path, name, lacking):
    with pytest.raises(InputError, match=f"without its {lacking}.*Name the folder"):
        load_trace([folder(tmp_path, ROWS, TABLES) / f"{name}.jsonl"])


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (question(48, history=[9]), "segment 1 of the prompt is in no table"),
        (question(39, sys_prompt=[1]), "input_length is 39, but its segments have 40"),
        (question(48, tools=[1]), "hash_ids has 'tools'"),
    ],
)
def test_a_bad_row_is_named_or_skipped(tmp_path, bad, cause):
    folder(tmp_path, [*ROWS, bad], TABLES)
    with pytest.raises(InputError, match=rf"0\.jsonl, line 3: {cause}"):
        load_trace([tmp_path])
    assert len(load_trace([tmp_path], ReadOptions(skip_bad_lines=True))) == 2


def test_tables_must_agree(tmp_path):
    with pytest.raises(InputError, match=r"3\.jsonl, line 1: .*another token_length"):
        load_trace([folder(tmp_path, ROWS, [*TABLES, length_table({1: 41})])])
