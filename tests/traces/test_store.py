import dataclasses
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from kvtune.traces.store import read_store, write_store
from kvtune.traces.trace import Labels
from tests.traces.samples import call, prompts, session, warnings


@pytest.fixture
def trace(load):
    first = session(call(0, [1, 2], api_time=1.5), call(1, [1, 3]), call(2, []), call(3, [1, 3]))
    return dataclasses.replace(
        load([first, session(call(0, [1], model=None))]),
        tenant=np.array([0, 1, -1, 0, 0], np.int32),
        request_type=Labels(np.array([2, 2, -1, 0, 0], np.int32), ("z", "unused", "é")),
    )


@pytest.fixture
def store(trace, tmp_path):
    write_store(trace, tmp_path / "store.parquet")
    return tmp_path / "store.parquet"


def assert_same(left, right):
    np.testing.assert_equal(dataclasses.asdict(left), dataclasses.asdict(right))


def rewrite(path, metadata=(), **columns):
    table, kept = pq.read_table(path), pq.read_metadata(path).metadata
    for name, values in columns.items():
        column = pa.array(values, table[name].type)
        table = table.set_column(table.column_names.index(name), name, column)
    pq.write_table(table.replace_schema_metadata(kept | dict(metadata)), path)


def test_a_round_trip_keeps_everything(trace, store):
    stored = load_trace([store])
    assert_same(stored, trace)
    assert stored.fingerprint == trace.fingerprint
    for name, column in vars(stored).items():
        if isinstance(column, np.ndarray):
            assert column.dtype == getattr(trace, name).dtype
            assert column.flags.writeable


def test_polars_opens_it_as_a_table_of_requests(store):
    table = pl.read_parquet(store)
    assert table["arrival_s"].to_list() == [0, 1, 2, 3, 30]
    assert table["prefix_blocks"].to_list() == [0, 1, 0, 2, 0]
    assert table["prefix_request"].to_list() == [None, 0, None, 1, None]
    assert table["model"].to_list() == ["m", "m", "m", "m", None]


def test_a_version_1_file_stays_readable():
    stored = load_trace([Path(__file__).with_name("store_v1.parquet")])
    assert prompts(stored) == [[0, 1], [0, 2], [], [0, 2], [3]]
    assert stored.arrival_s.tolist() == [0, 1, 2, 3, 30]


def test_options_do_not_change_a_store(store):
    stored = load_trace([store], ReadOptions(session_gap_s=5.0))
    assert stored.arrival_s[-1] == 30
    assert "--session-gap" in warnings(stored)["option_without_effect"]


def test_a_later_version(store):
    rewrite(store, {b"kvtune.version": b"2"})
    with pytest.raises(InputError, match=r"store\.parquet: is a store of version 2"):
        load_trace([store])


def test_a_foreign_parquet_file(store):
    pq.write_table(pa.table({"arrival_s": [0.0]}), store)
    with pytest.raises(InputError, match="`kvtune ingest` didn't write"):
        load_trace([store])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"prefix_request": [None, 1, None, 1, None]}, "form no tree"),
        ({"prefix_request": [None, 0, None, 2, None]}, "form no tree"),
        ({"prefix_request": [None, 0, None, 99, None]}, "prefix_request is out of range"),
        ({"prefix_blocks": [0, 3, 0, 2, 0]}, "form no tree"),
        ({"prefix_blocks": [1, 1, 0, 2, 0]}, "form no tree"),
        ({"arrival_s": [0, 2, 1, 3, 30]}, "out of order"),
        ({"arrival_s": [0, 1, 2, 3, float("nan")]}, "arrival_s is out of range"),
        ({"input_tokens": [133, 133, None, 133, 69]}, "input_tokens has gaps"),
        ({"conversation": [0, 0, 0, 0, 10**9]}, "conversation is out of range"),
        ({"model": list("mmmmx")}, "model has a value"),
        ({"output_tokens": [1, 1, 1, 1, 2]}, "fingerprint"),
    ],
)
def test_rows_that_were_changed(store, columns, cause):
    rewrite(store, **columns)
    with pytest.raises(InputError, match=f"store is damaged: .*{cause}"):
        load_trace([store])


def test_a_truncated_store(store):
    store.write_bytes(store.read_bytes()[:-20])
    with pytest.raises(InputError, match="truncated or corrupt"):
        load_trace([store])


def test_no_flipped_byte_changes_the_trace_unnoticed(trace, store):
    content, refused = store.read_bytes(), 0
    for at in range(0, len(content), 3):
        damaged = bytearray(content)
        damaged[at] ^= 1 << at % 8
        try:
            stored = read_store(bytes(damaged), "store")
        except InputError:
            refused += 1
        else:
            assert_same(stored, trace)
    assert refused
