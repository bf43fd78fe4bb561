"""--users, on traces that are small enough to count by hand."""

import json

import numpy as np
import pytest

from kvtune.analysis.conversations import conversation_of
from kvtune.errors import InputError
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.shaping import with_users
from kvtune.traces.store import read_store, write_store
from tests.support.logs import Row, assert_same, drawn_rows, read
from tests.support.traces import letters, trace_of
from tests.traces.samples import call, prompts, row, session, subagent, warnings


def grown(trace, factor):
    return with_users(trace, conversation_of(trace), factor)


def hit_blocks(trace):
    """Of an unlimited cache."""
    return int(prefixes_of(trace).blocks.sum())


def pacings(trace):
    """For each conversation, the seconds from its first turn to each of its turns."""
    times_s = (trace.arrival_s[trace.conversation == c] for c in set(trace.conversation))
    return sorted(tuple(np.round(each - each[0], 6).tolist()) for each in times_s)


@pytest.fixture
def four_users():
    """Each has the system prompt S, two blocks of its own, and a pause of its own."""
    return trace_of(
        letters("SA SAB SC SCD SE SEF SG SGH"),
        times_s=[0, 10, 100, 120, 500, 530, 960, 1000],
        conversations=list("aabbccdd"),
    )


@pytest.mark.parametrize(
    ("factor", "users"), [(0.25, 1), (0.5, 2), (1, 4), (1.5, 6), (2, 8), (3.25, 13)]
)
def test_users_share_the_system_prompt_and_nothing_else(four_users, factor, users):
    """A user asks for five blocks. All hit but its own two, and S misses once."""
    trace = grown(four_users, factor)
    assert len(trace) == 2 * users
    assert trace.unique_blocks == 1 + 2 * users
    assert hit_blocks(trace) == 3 * users - 1
    assert trace.turn.sum() == trace.conversation.max() + 1 == users
    assert trace.origin.settings["shaping"] == [{"users_factor": factor}]


def test_a_factor_of_one_changes_nothing(four_users):
    assert_same(trace := grown(four_users, 1), four_users)
    assert not warnings(trace)


def test_conversations_keep_their_pacing(four_users):
    assert pacings(grown(four_users, 3)) == sorted(3 * [(0, 10), (0, 20), (0, 30), (0, 40)])


def test_a_copy_starts_near_its_original_and_ends_within_the_trace(four_users):
    """5% of 1,000 s is 50 s. A conversation's pause tells whose copy it is."""
    trace, start_s = grown(four_users, 20), {10: 0, 20: 100, 30: 500, 40: 960}
    turns_s = [trace.arrival_s[trace.conversation == c] for c in range(80)]
    shifts_s = [first - start_s[round(second - first)] for first, second in turns_s]
    assert 25 < np.abs(shifts_s).max() <= 50
    assert np.count_nonzero(shifts_s) == 76
    assert trace.arrival_s[-1] == 1000


def test_a_larger_factor_only_adds_users(four_users):
    times_s = [set(grown(four_users, factor).arrival_s) for factor in (1, 1.25, 1.75, 2, 2.5)]
    assert all(map(set.__lt__, times_s, times_s[1:]))


def test_a_prefix_of_a_few_conversations_is_one_users():
    """Of 30 conversations, three have T, which is a tenth, and two have U."""
    words = ["Ta", "Tb", "Tc", "Ud", "Ue", *"fghijklmnopqrstuvwxyz1234"]
    trace = trace_of(letters(" ".join(words)), conversations=words)
    doubled = grown(trace, 2)
    assert (trace.unique_blocks, doubled.unique_blocks) == (32, 2 * 32 - 1)
    assert hit_blocks(doubled) == 5 + 2  # T by all but the first of six; each U once
    first_blocks = np.array([prompt[0] for prompt in prompts(doubled)])
    blocks, uses = np.unique(first_blocks, return_counts=True)
    gaps_s = [np.ptp(doubled.arrival_s[first_blocks == block]) for block in blocks[uses == 2]]
    assert gaps_s == pytest.approx([1, 1])  # the two that have U move together


@pytest.mark.parametrize(("sharing", "prefix_copies"), [(7, 2), (8, 1)])
def test_eight_conversations_make_a_prefix_common_in_any_trace(sharing, prefix_copies):
    ids = [[0, n] if n <= sharing else [n] for n in range(1, 201)]
    trace = trace_of(ids, conversations=[str(each) for each in ids])
    assert grown(trace, 2).unique_blocks == 2 * 200 + prefix_copies


def test_what_the_subagents_of_a_session_share_is_that_users_own(load):
    helpers = [subagent(t, call(t, [7, 10 + t])) for t in (1, 2, 3)]
    trace = grown(load([session(call(0, [1]), *helpers)]), 2)
    assert (trace.unique_blocks, hit_blocks(trace)) == (2 * 5, 2 * 2)


def test_turns_are_inferred_where_the_trace_names_no_conversations():
    """S opens both conversations, and A and C are one user's each."""
    trace = grown(trace_of(letters("SXY SA SAB SC SCD"), times_s=[0, 50, 51, 99, 100]), 2)
    assert (len(trace), trace.unique_blocks, trace.conversation) == (10, 1 + 2 * 6, None)


def test_a_trace_without_ids_gets_more_requests_and_no_hits():
    rows = [Row((0,) * tokens, 10 * tokens, tokens * 10**9) for tokens in (1, 2, 3, 4)]
    trace = grown(read(rows, 1, has_ids=False), 2)
    assert sorted(trace.input_tokens) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert trace.output_tokens.tolist() == (10 * trace.input_tokens).tolist()
    assert (trace.origin.has_ids, hit_blocks(trace)) == (False, 0)


@pytest.mark.parametrize("seed", range(10))
def test_copies_keep_their_columns_and_can_be_stored(seed, tmp_path):
    def rows_of(trace):
        models = np.array(trace.model.names)[trace.model.codes]
        tenants = np.array([*trace.tenant_ids, ""])[trace.tenant]
        return sorted(zip(trace.input_tokens, trace.output_tokens, models, tenants, strict=True))

    trace = read(drawn_rows(seed), 3)
    tripled = grown(trace, 3)
    assert rows_of(tripled) == sorted(3 * rows_of(trace))
    write_store(tripled, path := tmp_path / "t.parquet")
    assert_same(read_store(path.read_bytes(), "t"), tripled, ("origin", "tenant_ids"))


def test_the_warning_counts_the_requests_since_users_come_whole(four_users):
    assert (
        "1.1 times the recorded users: 8 requests in place of 8."
        in (warnings(grown(four_users, 1.1))["users_changed"])
    )


def test_a_factor_that_leaves_nothing_is_refused(four_users):
    with pytest.raises(InputError, match="leaves none of 4"):
        grown(four_users, 0.1)
    with pytest.raises(InputError, match="no selected prompt fills a block"):
        grown(trace_of([[1], *[[]] * 99], extra_tokens=3), 0.01)


@pytest.mark.parametrize(
    ("requests", "blocks", "words"),
    [(2001, 1, "20,010,000 requests"), (1, 215_000, "2,150,000,000 distinct blocks")],
)
def test_too_large_a_load_is_refused_before_it_is_built(monkeypatch, requests, blocks, words):
    monkeypatch.delattr("kvtune.traces.shaping.users.interleaved")
    with pytest.raises(InputError, match=f"--users 10000 makes {words}, above the limit"):
        grown(trace_of([range(blocks)] * requests), 10_000)


@pytest.mark.parametrize("factor", ["0", "-1", "nan", "10001"])
def test_a_factor_out_of_range_is_refused_before_the_trace_is_read(kvtune, tmp_path, factor):
    (path := tmp_path / "broken.jsonl").write_text("{")
    done = kvtune("analyze", path, f"--users={factor}")
    assert (done.code, "--users" in done.err) == (2, True)


def test_more_users_need_more_cache_and_a_higher_rate_does_not(kvtune, tmp_path):
    """One user's two blocks just fit. A second user's push them out between its turns."""
    rows = [row([1, 2], 1000 * turn, session_id="s") for turn in range(3)]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = "--policy lru --capacity 2blocks --json"
    hits = [
        kvtune("replay", path, options, shaping).document["results"][0]["hit_tokens"]
        for shaping in ("--rate 2", "--users 2")
    ]
    assert hits == [4 * 512, 0]
