from decimal import Decimal
from unittest.mock import patch

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from kvtune.traces import builder as builder_module
from kvtune.traces import chains
from kvtune.traces.builder import Request, TraceBuilder
from kvtune.traces.io.block_ids import IdPacker
from kvtune.traces.io.fields import BadRecordError
from kvtune.traces.prefixes import form_a_tree, prefixes_of, tree_of
from kvtune.traces.trace import Origin
from tests.traces.samples import prompts

AWKWARD_IDS = [0, 1, -1, 2**63, -(2**63), 2**64 - 1, 2**64, 2**65, 2**64 - 2**40, "a", "0x1", "01"]


@st.composite
def workloads(draw):
    """Requests that cut and extend earlier prompts, at times that tie and run backwards."""
    ids = st.sampled_from(draw(st.sampled_from([[0, 1, 2], AWKWARD_IDS])))
    requests = []
    for _ in range(draw(st.integers(1, 25))):
        base = draw(st.sampled_from([[], *(prompt for _, _, prompt in requests)]))
        prompt = base[: draw(st.integers(0, 12))] + draw(st.lists(ids, max_size=4))
        requests.append((draw(st.integers(0, 9)), draw(st.sampled_from("aab")), prompt))
    assume(any(prompt for _, _, prompt in requests))
    return requests


def build(requests):
    builder, packer = TraceBuilder(), IdPacker()
    for time_ns, model, ids in requests:
        with_tail = packer.pack([*ids, 7])
        builder.add(Request(time_ns, 4 * len(ids) + 3, 0, 4, with_tail, model))
    return builder.finish(Origin())


def trie_prompts(requests):
    numbers, result = {}, []
    for _, model, ids in sorted(requests, key=lambda request: request[0]):
        node, path = model, []
        for raw in ids:
            node = numbers.setdefault((node, raw), len(numbers))
            path.append(node)
        result.append(path)
    return result


@given(workloads())
def test_blocks_are_numbered_as_in_a_plain_trie(requests):
    trace, expected = build(requests), trie_prompts(requests)
    assert prompts(trace) == expected
    assert trace.unique_blocks == len({block for path in expected for block in path})
    assert len(trace.tree.parent) <= 2 * len(requests)


@given(workloads())
def test_prefix_columns_mean_what_they_say_and_rebuild_the_tree(requests):
    trace, first_user, expected = build(requests), {}, []
    for index, path in enumerate(trie_prompts(requests)):
        seen = [block for block in path if block in first_user]
        expected.append((len(seen), first_user[seen[-1]] if seen else -1))
        first_user = dict.fromkeys(path, index) | first_user
    prefixes = prefixes_of(trace)
    assert list(zip(*prefixes, strict=True)) == expected
    assert form_a_tree(prefixes, trace.blocks)
    tree, last_run = tree_of(prefixes, trace.blocks)
    assert [part.tolist() for part in tree] == [part.tolist() for part in trace.tree]
    assert last_run.tolist() == trace.last_run.tolist()


@given(workloads(), st.integers(1, 4), st.sampled_from([0, 1000, 10**6]))
def test_the_tree_depends_on_neither_batches_nor_where_deep_ids_begin(requests, depth, batch_bytes):
    with (
        patch.object(chains, "_SHALLOW_BLOCKS", depth),
        patch.object(builder_module, "_BATCH_BYTES", batch_bytes),
    ):
        trace = build(requests)
    assert prompts(trace) == trie_prompts(requests)
    assert trace.fingerprint == build(requests).fingerprint


def test_different_ids_stay_different():
    packer = IdPacker()
    assert len({packer.pack([raw]) for raw in AWKWARD_IDS}) == len(AWKWARD_IDS)


def test_an_id_is_the_same_however_it_is_spelled():
    packer = IdPacker()
    assert packer.pack([12, -3, 2**70]) == packer.pack([Decimal("12.0"), "-3", str(2**70)])
    assert packer.pack([12]) == packer.pack(["12"])


@pytest.mark.parametrize("raw", [True, False, None, [1], "", Decimal("1.5"), Decimal("1.2e19")])
def test_what_is_not_an_id_is_refused(raw):
    with pytest.raises(BadRecordError, match="block id"):
        IdPacker().pack([5, raw])
