"""Traces of different formats, and stores, as one load."""

import json

import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.shaping import matching, with_output
from kvtune.traces.shaping.mixing import mixed
from kvtune.traces.store import write_store
from tests.support.logs import Row, assert_same, read
from tests.support.traces import letters, trace_of
from tests.traces.samples import call, row, session, warnings


def hit_tokens(trace):
    """Of each request, in an unlimited cache."""
    return (prefixes_of(trace).blocks * trace.block_tokens).tolist()


def stored(trace, path):
    write_store(trace, path)
    return path


@pytest.fixture
def chat(tmp_path):
    """Mooncake's format: blocks of 512 tokens, and a clock that starts at 5 s."""
    rows = [row([1, 2], 5000), row([1, 3], 7000)]
    (path := tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture
def agent(tmp_path):
    """WEKA's format: the same ids, for blocks of 64 tokens."""
    (path := tmp_path / "agent.json").write_text(
        json.dumps(session(call(0, [1, 2]), call(1, [1, 2, 3]), call(3, [1])))
    )
    return path


@pytest.fixture
def lengths(tmp_path):
    (path := tmp_path / "lengths.csv").write_text(
        "time_s,input_tokens,output_tokens\n10,100,1\n11,100,1\n"
    )
    return path


def test_two_formats_start_together_and_each_keeps_its_own_hits(chat, agent):
    trace = load_trace([chat, agent])
    assert trace.arrival_s.tolist() == [0, 0, 1, 2, 3]
    assert trace.input_tokens.tolist() == [1024, 133, 197, 1024, 69]
    assert hit_tokens(trace) == [0, 0, 128, 512, 64]
    assert (trace.block_tokens, trace.unique_blocks) == (64, 3 * 8 + 3)
    assert trace.conversation.tolist() == [-1, 0, 0, -1, 0]
    assert (trace.model.names, trace.model.codes.tolist()) == (("m",), [-1, 0, 0, -1, 0])
    assert [part["format"] for part in trace.origin.settings["mixed"]] == ["mooncake", "weka"]
    assert {"traces_mixed", "blocks_split"} <= set(warnings(trace))


def test_the_order_of_formats_does_not_matter(chat, agent):
    assert_same(load_trace([agent, chat]), load_trace([chat, agent]))


def test_files_of_one_format_stay_one_trace_on_one_clock(chat, agent, tmp_path):
    (later := tmp_path / "later.jsonl").write_text(json.dumps(row([1], 15_000)))
    assert load_trace([chat, agent, later]).arrival_s.tolist() == [0, 0, 1, 2, 3, 10]


def test_blocks_become_the_greatest_common_divisor():
    trace = mixed([trace_of(letters("AB AC"), block_tokens=tokens) for tokens in (48, 64)])
    assert (trace.block_tokens, trace.unique_blocks) == (16, 3 * 3 + 3 * 4)
    assert hit_tokens(trace) == [0, 0, 48, 64]


def test_a_store_mixes_as_its_raw_file_does(chat, agent, tmp_path):
    store = stored(load_trace([agent]), tmp_path / "agent.parquet")
    assert_same(load_trace([store, chat]), load_trace([chat, agent]))


def test_two_stores_share_no_block_and_no_conversation(agent, tmp_path):
    store = stored(load_trace([agent]), tmp_path / "agent.parquet")
    trace = load_trace([store, store])
    assert hit_tokens(trace) == [0, 0, 128, 128, 64, 64]
    assert trace.conversation.tolist() == [0, 1, 0, 1, 0, 1]
    assert trace.turn.tolist() == [0, 0, 1, 1, 2, 2]
    assert "repeated_files" in warnings(trace)


def test_a_mix_can_be_stored(chat, agent, lengths, tmp_path):
    trace = load_trace([chat, agent, lengths])
    assert_same(load_trace([stored(trace, tmp_path / "mix.parquet")]), trace, apart_from=())


def test_a_trace_without_ids_takes_the_block_size_of_the_others(chat, lengths):
    """Though none of its prompts fills such a block."""
    trace = load_trace([chat, lengths])
    assert (trace.block_tokens, hit_tokens(trace)) == (512, [0, 0, 0, 512])
    assert "without block ids get no cache hits" in warnings(trace)["traces_mixed"]
    assert not {"blocks_split", "lengths_only"} & set(warnings(trace))


def test_traces_that_all_lack_ids_say_so(lengths, tmp_path):
    trace = load_trace([lengths, stored(load_trace([lengths]), tmp_path / "t.parquet")])
    assert (len(trace), trace.origin.has_ids) == (4, False)
    assert "lengths_only" in warnings(trace)


def test_lines_skipped_in_a_trace_without_ids_are_reported(chat, lengths):
    lengths.write_text(lengths.read_text() + "12,many,1\n")
    assert "skipped_lines" in warnings(
        load_trace([chat, lengths], ReadOptions(skip_bad_lines=True))
    )


def test_a_tenants_name_selects_its_requests_in_every_trace():
    parts = [
        read([Row((1,), first, tenant="ann"), Row((2,), first + 1, tenant="bo")], 1)
        for first in (10, 20)
    ]
    trace = mixed(parts)
    assert trace.tenant.tolist() == [0, 1, 2, 3]
    assert matching(trace, tenants=["bo"]).output_tokens.tolist() == [11, 21]


def test_generated_tokens_count_in_all_traces_or_in_none(chat, lengths):
    plain = [load_trace([path]) for path in (lengths, chat)]
    counted = [with_output(trace, reused=True) for trace in plain]
    assert with_output(trace := mixed(counted), reused=True) is trace
    with pytest.raises(InputError, match="only some of these traces"):
        mixed([plain[0], counted[1]])


def test_a_folder_with_a_store_beside_its_raw_file_is_refused(chat, tmp_path):
    stored(load_trace([chat]), tmp_path / "chat.parquet")
    with pytest.raises(InputError, match=r"chat\.parquet: is a stored trace.*name each trace"):
        load_trace([tmp_path])
