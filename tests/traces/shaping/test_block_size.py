import pytest

from kvtune.analysis.conversations import conversation_of
from kvtune.errors import InputError
from kvtune.traces.shaping import reblock
from tests.support.logs import Row, assert_same, drawn_rows, ids_of, read
from tests.traces.samples import warnings


@pytest.mark.parametrize(("old", "new"), [(1, 2), (2, 6), (3, 24)])
@pytest.mark.parametrize("seed", range(15))
def test_merging_equals_hashing_the_tokens_in_larger_blocks(seed, old, new):
    rows = drawn_rows(seed)
    merged = reblock(read(rows, old), new)
    assert_same(merged, read(rows, new))
    assert warnings(merged) == {}


@pytest.mark.parametrize("seed", range(15))
def test_splitting_shares_only_what_whole_blocks_shared(seed):
    rows = drawn_rows(seed)
    ids = [
        [(name, part) for name in ids_of(row, 6) for part in range(3)]
        + [("tail", number)] * (len(row.tokens) % 6 // 2)
        for number, row in enumerate(rows)
    ]
    split = reblock(read(rows, 6), 2)
    assert_same(split, read(rows, 2, ids))
    assert "understated by up to 4 tokens" in warnings(split)["blocks_split"]
    assert conversation_of(split).tolist() == conversation_of(read(rows, 6)).tolist()


def test_a_split_trace_remembers_what_its_ids_showed():
    rows = drawn_rows(0)
    split = reblock(read(rows, 12), 2)
    assert "Blocks of 12 tokens" in warnings(reblock(split, 4))["blocks_split"]
    assert_same(reblock(split, 12), read(rows, 12))
    assert warnings(reblock(split, 12)) == {}
    with pytest.raises(InputError, match="stands for 12 tokens"):
        reblock(split, 8)


def test_lengths_alone_take_any_size():
    rows = drawn_rows(1)
    resized = reblock(read(rows, 4, has_ids=False), 7)
    assert_same(resized, read(rows, 7, has_ids=False))
    assert warnings(resized) == {}


@pytest.mark.parametrize(
    ("tokens", "message"),
    [(6, "a multiple or a divisor"), (12, "fills no block")],
)
def test_sizes_that_cannot_work_are_refused(tokens, message):
    with pytest.raises(InputError, match=message):
        reblock(read([Row((1,) * 9)], 4), tokens)
