from dataclasses import replace

import numpy as np
import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.caveats import base_warnings
from kvtune.analysis.lru_curve import LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.errors import InputError
from kvtune.traces.shaping import reblock, select, with_output
from kvtune.traces.store import read_store, write_store
from tests.support.logs import Row, assert_same, drawn_rows, ids_of, read
from tests.support.replays import hits
from tests.traces.samples import prompts


def reference_paths(rows, block_tokens, reused):
    """Each request's block names with its output, by looking at every earlier request."""
    paths = [[(row.model, name) for name in ids_of(row, block_tokens)] for row in rows]
    added = [
        (len(row.tokens) + max(row.output_tokens - 1, 0)) // block_tokens - len(path)
        for row, path in zip(rows, paths, strict=True)
    ]
    outputs = {}
    for later, (row, path) in enumerate(zip(rows, paths, strict=True)):
        before = paths[:later]
        seen = max(n for n in range(len(path) + 1) if not n or path[:n] in [p[:n] for p in before])
        turns = [
            turn
            for turn in range(later)
            if paths[turn] == path[:seen] and rows[turn].conversation == row.conversation
        ]
        others_went_on = any(len(p) > seen and p[:seen] == path[:seen] for p in before)
        if reused and seen and turns and (row.conversation or not others_went_on):
            turn = turns[-1]
            if len(row.tokens) >= len(rows[turn].tokens) + rows[turn].output_tokens:
                outputs.setdefault(turn, path[seen : seen + added[turn]])
    return [path + outputs.get(n, [("output", n)] * added[n]) for n, path in enumerate(paths)]


def numbered(paths):
    numbers = {}
    return [
        [numbers.setdefault(tuple(path[: depth + 1]), len(numbers)) for depth in range(len(path))]
        for path in paths
    ]


def unlimited_hits(trace):
    """Also checks that no block with output in it was there before its request."""
    seen, found = set(), []
    for path, prompt_blocks in zip(prompts(trace), trace.prompt_blocks, strict=True):
        assert seen.isdisjoint(path[prompt_blocks:])
        found.append(len(seen.intersection(path)))
        seen.update(path)
    return found


@pytest.mark.parametrize(("block_tokens", "reused"), [(1, True), (4, True), (3, False)])
@pytest.mark.parametrize("seed", range(15))
def test_paths_match_the_reference(seed, block_tokens, reused):
    rows = drawn_rows(seed, 40)
    plain = read(rows, block_tokens)
    extended = with_output(plain, reused)
    assert prompts(extended) == numbered(reference_paths(rows, block_tokens, reused))
    gained = np.subtract(unlimited_hits(extended), unlimited_hits(plain))
    assert gained.min() == 0
    assert gained.any() == reused


@pytest.mark.parametrize("policy", ["lru", "sglang-lru"])
def test_the_next_turn_hits_generated_tokens(policy):
    """The last of the 50 generated tokens has no KV."""
    trace = read([Row(tuple(range(100)), 50), Row(tuple(range(200)))], 1)
    assert hits(trace, policy, 1000) == [0, 100]
    assert hits(with_output(trace, reused=True), policy, 1000) == [0, 149]


def test_output_takes_room():
    trace = read([Row((1, 2)), Row((3,), 3), Row((1, 2))], 1)
    assert hits(trace, "lru", 4) == [0, 0, 2]
    assert hits(with_output(trace, reused=True), "lru", 4) == [0, 0, 1]


def test_a_stranger_below_the_same_system_prompt_is_no_next_turn():
    system = (7,) * 4
    rows = [Row((*system, *[1] * 8)), Row((*system, 2), 6), Row((*system, *[3] * 12))]
    assert unlimited_hits(with_output(read(rows, 4), reused=True)) == [0, 1, 1]


@pytest.mark.parametrize("seed", range(8))
def test_further_shaping_keeps_output_new_and_the_store_keeps_it_all(seed, tmp_path):
    plain = read(drawn_rows(seed), 4)
    extended = with_output(plain, reused=True)
    assert_same(with_output(reblock(plain, 2), reused=True), reblock(extended, 2))
    every_other = select(extended, np.arange(len(plain)) % 2 == 0)
    for shaped in (extended, reblock(extended, 2), reblock(extended, 8), every_other):
        assert sum(unlimited_hits(shaped)) > 0
        assert list(map(len, prompts(shaped))) == shaped.blocks.tolist()
        write_store(shaped, tmp_path / "t.parquet")
        stored = read_store((tmp_path / "t.parquet").read_bytes(), "t")
        assert_same(stored, shaped, apart_from=["tenant_ids"])


def test_a_store_in_which_output_is_a_hit_is_refused(tmp_path):
    twice = read([Row((1, 2)), Row((1, 2))], 1)
    lengths = {"input_tokens": np.array([1, 1]), "output_tokens": np.array([2, 2])}
    write_store(replace(twice, keeps_output=True, **lengths), tmp_path / "t.parquet")
    with pytest.raises(InputError, match="reaches past a prompt"):
        read_store((tmp_path / "t.parquet").read_bytes(), "t")


@pytest.mark.parametrize("seed", range(5))
def test_the_lru_curve_still_equals_a_replay(seed):
    trace = with_output(read(drawn_rows(seed), 2), reused=True)
    curve = LruCurve(Accounting(trace), find_reuses(trace))
    for capacity in (3, 20, 60, 200):
        assert curve.hit_blocks(capacity) == sum(hits(trace, "lru", capacity))


def test_lengths_alone_get_room_for_output_and_no_reuse():
    rows = [Row((1,) * 4, 5, conversation="c"), Row((1,) * 12, 1, conversation="c")]
    extended = with_output(read(rows, 2, has_ids=False), reused=True)
    assert prompts(extended) == [[0, 1, 2, 3], [4, 5, 6, 7, 8, 9]]


def test_output_is_added_once_and_changes_the_warning():
    plain = read(drawn_rows(0), 2)
    extended = with_output(plain, reused=True)
    assert with_output(extended, reused=True) is extended
    with pytest.raises(InputError, match="already counts generated tokens"):
        with_output(extended, reused=False)
    (before,), (after,) = (base_warnings(Accounting(trace)) for trace in (plain, extended))
    assert (before.code, after.code) == ("prompts_only", "generated_counted")
    assert "--count-generated" in before.message
