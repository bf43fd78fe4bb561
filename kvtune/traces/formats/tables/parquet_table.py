"""A Parquet file as a table, read in batches and only in the columns asked for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kvtune.errors import InputError
from kvtune.traces.formats.tables.table import Table
from kvtune.traces.io.fields import show
from kvtune.traces.io.rows import Column, Rows
from kvtune.traces.io.sources import Source

_BUFFER_BYTES = 2**20
_BATCH_VALUES = 2**18
_MOST_BATCH_ROWS = 2**14
_BYTES_PER_VALUE = 8
_EXACT_IN_FLOAT32 = 2**24


class ParquetTable(Table):
    row_word = "row"

    def __init__(self, source: Source) -> None:
        self._name = source.name
        with self._reading():
            self._file = pq.ParquetFile(
                source.random_access,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            self.metadata_keys: list[bytes] = list(self._file.metadata.metadata or ())
            leaves = list(_leaves(self._file.schema_arrow, ()))
        self.columns = [".".join(keys) for keys, _ in leaves]
        self._leaf = dict(zip(self.columns, leaves, strict=True))

    def unit_of(self, column: str) -> str | None:
        _, kind = self._leaf[column]
        return str(kind.unit) if _is_time(kind) else None

    def rows(self, column_of: Mapping[str, str]) -> Iterator[Rows]:
        names = list(dict.fromkeys(column_of.values()))
        number = 0
        with self._reading():
            for group in range(self._file.num_row_groups):
                size = self._batch_rows(group, names)
                for batch in self._file.iter_batches(size, [group], names, use_threads=False):
                    columns = {field: self._cells(batch, name) for field, name in column_of.items()}
                    yield Rows(np.arange(len(batch)) + number + 1, columns)
                    number += len(batch)

    def _batch_rows(self, group: int, names: list[str]) -> int:
        """Take fewer rows at a time where they hold long lists."""
        # pyarrow aborts the process if asked about a damaged column, but raises on reading it.
        next(self._file.iter_batches(1, [group], names, use_threads=False), None)
        rows, schema = self._file.metadata.row_group(group), self._file.schema
        prefixes = tuple(f"{name}." for name in names)
        wanted = (i for i in range(len(schema)) if f"{schema.column(i).path}.".startswith(prefixes))
        values = sum(
            max(chunk.num_values, chunk.total_uncompressed_size // _BYTES_PER_VALUE)
            for chunk in map(rows.column, wanted)
        )
        return int(min(max(_BATCH_VALUES * rows.num_rows // max(values, 1), 1), _MOST_BATCH_ROWS))

    def _cells(self, batch: Any, name: str) -> Column:
        (top, *inner), _ = self._leaf[name]
        column = batch.column(top)
        for key in inner:
            column = pc.struct_field(column, [key])
        if _is_time(kind := column.type) or pa.types.is_signed_integer(kind):
            return column.cast(pa.int64())
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            flat = column.flatten()
            if pa.types.is_integer(flat.type) and not flat.null_count:
                return column
        return self._values(column, name)

    def _values(self, column: Any, name: str) -> list[Any]:
        """Convert to what JSON would give: whole numbers, exact decimals, text and lists."""
        kind = column.type
        if pa.types.is_dictionary(kind):
            return self._values(column.dictionary_decode(), name)
        if (
            pa.types.is_list(kind)
            or pa.types.is_large_list(kind)
            or pa.types.is_fixed_size_list(kind)
        ):
            items = self._values(column.flatten(), name)
            ends = pc.cumulative_sum(pc.list_value_length(column).fill_null(0)).to_pylist()
            return [items[start:end] for start, end in pairwise([0, *ends])]
        if _is_time(kind):
            column = column.cast(pa.int64())
        if pa.types.is_integer(column.type) and not column.null_count:
            return list(column.to_numpy().tolist())
        values: list[Any] = column.to_pylist()
        if pa.types.is_string(kind) or pa.types.is_large_string(kind):
            return values
        if pa.types.is_float32(kind) and any(abs(v) > _EXACT_IN_FLOAT32 for v in values if v):
            raise InputError(
                f"{self._name}: {show(name)} holds 32-bit floats that have lost digits. "
                "Export it again as 64-bit integers."
            )
        return [_as_in_json(value) for value in values]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            raise InputError(
                f"{self._name}: the Parquet table or store is damaged: it is truncated or corrupt. "
                "Copy or export it again."
            ) from error


def _leaves(fields: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(field.type, (*keys, field.name))
        else:
            yield (*keys, field.name), field.type


def _is_time(kind: Any) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_duration(kind))


def _as_in_json(value: object) -> object:
    if isinstance(value, float):
        number = Decimal(repr(value))
        return number if number.is_finite() else repr(value)
    if isinstance(value, bytes):
        # Some writers leave text unmarked. Anything else is a digest.
        text = value.decode("latin-1")
        return text if text.isascii() and text.isprintable() else f"0x{value.hex()}"
    return value if value is None or isinstance(value, int | str | Decimal | dict) else str(value)
