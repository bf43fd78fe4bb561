import random

import numpy as np
import pytest

from kvtune.analysis.conversations import conversation_of
from kvtune.errors import InputError
from kvtune.traces.shaping import at_rate, matching, sample, select
from kvtune.traces.store import read_store, write_store
from tests.support.logs import Row, assert_same, drawn_rows, read
from tests.support.traces import letters, trace_of
from tests.traces.samples import warnings


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_a_selection_is_the_file_without_the_other_rows(seed, has_ids):
    rows, rng = drawn_rows(seed), random.Random(seed)
    share = rng.choice([0.15, 0.5, 0.9])
    mask = [rng.random() < share for _ in rows]
    kept = [row for row, keep in zip(rows, mask, strict=True) if keep]
    selected = select(read(rows, 3, has_ids=has_ids), np.array(mask))
    assert_same(selected, read(kept, 3, has_ids=has_ids))


@pytest.mark.parametrize("seed", range(10))
def test_filters_all_refer_to_the_trace_as_read(seed):
    rows = drawn_rows(seed, 150)
    kept = [
        row
        for row in rows
        if 20 * 10**9 <= row.arrival_ns - rows[0].arrival_ns < 200 * 10**9
        and row.model == "b"
        and row.tenant in ("ann@corp", "cy@corp")
    ]
    filters = {"from_s": 20, "until_s": 200, "models": ["b"], "tenants": ["cy@corp", "ann@corp"]}
    assert_same(matching(read(rows, 2), **filters), read(kept, 2))


def test_a_window_holds_its_start_and_not_its_end():
    kept = matching(trace_of(letters("A AB ABC ABCD")), from_s=1, until_s=3)
    assert (kept.blocks.tolist(), kept.arrival_s.tolist()) == ([2, 3], [0, 1])
    assert set(warnings(kept)) == {"starts_cold"}


def test_raw_tenant_ids_stay_out_of_the_store_which_is_filtered_by_number(tmp_path):
    rows = [Row((1, n), tenant=name) for n, name in enumerate(["ann", "bo", "cy", "bo", "cy"])]
    kept = matching(read(rows, 1), tenants=["cy", "bo"])
    assert kept.origin.settings == {"shaping": [{"only_tenants_count": 2}]}
    named = [row._replace(tenant=f"{row.tenant}@corp") for row in rows]
    write_store(matching(read(named, 1), tenants=["cy@corp", "bo@corp"]), tmp_path / "t.parquet")
    content = (tmp_path / "t.parquet").read_bytes()
    assert b"only_tenants_count" in content
    assert b"@corp" not in content

    stored = read_store(content, "t")
    again = matching(stored, tenants=["1"])
    assert_same(again, read(rows[2::2], 1), apart_from=("origin", "tenant_ids"))
    assert "tenants_by_number" in warnings(again)
    with pytest.raises(InputError, match="only numbers from 0 to 1"):
        matching(stored, tenants=["cy@corp"])


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"models": ["codr"]}, "unknown model 'codr'. Did you mean 'coder'"),
        ({"tenants": ["zed"]}, "no request has the tenant 'zed'"),
        ({"from_s": 5}, "the last comes at 1 s"),
        ({"models": ["coder"], "tenants": ["bo"]}, "no request passes"),
        ({"models": ["chat"]}, "no selected prompt fills a block of 2 tokens"),
    ],
)
def test_a_selection_of_nothing_is_an_error(filters, message):
    rows = [Row((1, 2), model="coder", tenant="ann"), Row((1,), 0, 10**9, None, "chat", "bo")]
    with pytest.raises(InputError, match=message):
        matching(read(rows, 2), **filters)


@pytest.mark.parametrize("factor", [0.25, 2, 7])
def test_a_rate_divides_the_arrival_times(factor):
    rows = drawn_rows(0)
    paced = [
        row._replace(arrival_ns=round((row.arrival_ns - rows[0].arrival_ns) / factor))
        for row in rows
    ]
    assert_same(at_rate(read(rows, 3), factor), read(paced, 3))


def test_rates_multiply():
    twice = at_rate(at_rate(trace_of(letters("AB")), 2), 4)
    assert twice.origin.settings["shaping"] == [{"rate_factor": 2}, {"rate_factor": 4}]
    assert "at 8 times" in warnings(twice)["rate_changed"]
    assert warnings(at_rate(twice, 1 / 8)) == {}


def test_a_rate_cannot_pass_the_longest_span():
    with pytest.raises(InputError, match="past the limit"):
        at_rate(trace_of(letters("AB"), times_s=[0, 1000]), 1e-6)


@pytest.mark.parametrize("labelled", ["all", "some", "none"])
def test_a_sample_keeps_whole_conversations(labelled):
    # Conversation n has three turns below a system prompt, and is told by its output length.
    labels = {"all": range(20), "some": range(5), "none": ()}[labelled]
    rows = [
        Row((0, *[n + 1] * 3 * turn), n, conversation=f"c{n}" if n in labels else None)
        for turn in (1, 2, 3)
        for n in range(20)
    ]
    trace = read(rows, 1)
    assert conversation_of(trace).tolist() == [*range(20)] * 3

    def drawn(share, seed=0):
        sampled = sample(trace, conversation_of(trace), share, seed)
        chosen = set(sampled.output_tokens.tolist())
        assert_same(sampled, read([row for row in rows if row.output_tokens in chosen], 1))
        return chosen

    assert [len(drawn(share)) for share in (0.25, 0.5, 1)] == [5, 10, 20]
    assert drawn(0.25) < drawn(0.5) != drawn(0.5, seed=1)
    with pytest.raises(InputError, match="none of the trace's 20 conversations"):
        drawn(0.01)


def test_a_sample_of_a_sample_warns_of_both():
    trace = trace_of(letters("ABCDEFGH"))
    for _ in range(2):
        trace = sample(trace, np.arange(len(trace)), 0.5)
    assert "25% of the conversations, with 25% of the input" in warnings(trace)["sampled"]
