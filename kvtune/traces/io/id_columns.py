"""A column of block ids, packed at once where all its cells are lists of integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kvtune.traces.columns import ABSENT, IdLists
from kvtune.traces.io.block_ids import IdPacker, packed_integers
from kvtune.traces.io.fields import Fields, check_list_length
from kvtune.traces.io.rows import Rows
from kvtune.traces.limits import MAX_REQUEST_BLOCKS


def id_column(rows: Rows, key: str, ids_of: Callable[[Fields], list[Any]]) -> IdLists:
    """`ids_of` reads a cell that isn't plain. A row without the key has ABSENT ids."""
    has_ids, column = rows.has(key), rows.column(key)
    if isinstance(column, list) or list not in rows.types(key):
        pack = IdPacker().pack
        packed = dict(rows.each(has_ids, lambda row: pack(ids_of(rows.fields(row, [key])))))
        return IdLists.of(list(map(packed.get, range(len(rows)))))
    counts = np.where(has_ids, np.diff(np.asarray(column.offsets, np.int64)), ABSENT)
    rows.check(counts > MAX_REQUEST_BLOCKS, lambda row: check_list_length(key, int(counts[row])))
    return IdLists.end_to_end(packed_integers(np.asarray(column.flatten())), counts)
