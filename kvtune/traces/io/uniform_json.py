"""Arrow's parser, for JSON records whose keys and types are those of the records before them.

It makes no Python object for a number and releases the GIL, but it names no line for a fault.
"""

from collections.abc import Mapping
from types import NoneType
from typing import Any

import numpy as np

from kvtune.traces.io.json_records import TextBatch
from kvtune.traces.io.rows import Column, Rows

_LONGEST_MEAN_RECORD_BYTES = 512  # `parsed_lists` is the faster one for long lists


def arrow_types(rows: Rows, spelling: Mapping[str, str]) -> dict[str, Any] | None:
    """Return each key's type, unless Arrow can't give some column exactly, as with fractions."""
    types = {spelled: _arrow_type(rows, key) for key, spelled in spelling.items()}
    return None if any(kind is None for kind in types.values()) else types


def uniform_rows(
    batch: TextBatch, types: dict[str, Any], spelling: Mapping[str, str]
) -> Rows | None:
    """Return None unless each text is one sound record of these types."""
    import pyarrow as pa
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    sizes = np.fromiter(map(len, batch.texts), np.int64, len(batch.texts))
    if sizes.mean() > _LONGEST_MEAN_RECORD_BYTES:
        return None
    text = b"".join(batch.texts)
    # No type is an object, so each of these braces opens a row. Arrow stops at a zero byte.
    if (np.frombuffer(text, np.uint8)[np.cumsum(sizes) - sizes] != ord("{")).any() or 0 in text:
        return None
    try:
        table = read_json(
            pa.BufferReader(text),
            ReadOptions(use_threads=False, block_size=len(text) + 1),
            ParseOptions(pa.schema(types), unexpected_field_behavior="error"),
        )
        columns = {key: _column(table[spelled].chunk(0)) for key, spelled in spelling.items()}
    except ValueError:
        return None
    return Rows(batch.lines, columns) if len(table) == len(sizes) else None


def _arrow_type(rows: Rows, key: str) -> Any:
    import pyarrow as pa

    if not isinstance(column := rows.column(key), list):
        return pa.list_(column.type.value_type)
    kind, *others = rows.types(key) - {NoneType} or {NoneType}
    scalars = {int: pa.int64(), str: pa.string(), bool: pa.bool_(), NoneType: pa.null()}
    return None if others else scalars.get(kind)


def _column(array: Any) -> Column:
    import pyarrow as pa

    if pa.types.is_list(array.type):
        if array.flatten().null_count:
            raise ValueError("a list has a gap")
        return array
    return array if pa.types.is_integer(array.type) else array.to_pylist()
