"""The rows of one table as records, with every cell spelled as in clean JSON."""

import unicodedata
from collections.abc import Iterator, Mapping
from itertools import chain, islice

from kvtune.errors import InputError
from kvtune.traces.formats.base.salts import SPELLINGS
from kvtune.traces.formats.tables.columns import Column
from kvtune.traces.formats.tables.notation import Notation
from kvtune.traces.formats.tables.table import Cells, Row, Table
from kvtune.traces.io.fields import AmbiguityError, BadRecordError, Fields
from kvtune.traces.io.json_records import Record

_IS_COUNT = {
    "time": False,
    "duration": False,
    "input_tokens": True,
    "output_tokens": True,
    "block_size": True,
}
_OPTIONAL = ("model", "conversation", "tenant", "type", "duration", *SPELLINGS)
_NULL_WORDS = {"null", "none", "nan", "na", "n/a", "<na>", "\\n", "-"}
_ROWS_LOOKED_AHEAD = 200
_IDS_LOOKED_AHEAD = 100_000
_LONGEST_PLAIN_NUMBER = 30


def table_records(table: Table, columns: Mapping[str, Column], file: str) -> Iterator[Record]:
    hints = (hint for column in columns.values() for hint in column.hints)
    notation = Notation(hints, table.point_is_decimal)
    rows = table.rows({field: column.name for field, column in columns.items()})
    ahead = _first_rows(rows)
    for _, cells in ahead:
        for field, is_count in _IS_COUNT.items():
            if isinstance(cells, dict) and isinstance(cell := cells.get(field), str):
                notation.learn(cell.strip(), is_count)
    for line, cells in chain(ahead, rows):
        try:
            if isinstance(cells, BadRecordError):
                raise cells
            record = Record(line, Fields(_respelled(cells, columns, notation), "the row"))
        except BadRecordError as error:
            record = Record(line, error)
        except AmbiguityError as error:
            raise InputError(f"{file}, {table.row_word} {line}: {error}") from None
        yield record


def _first_rows(rows: Iterator[Row]) -> list[Row]:
    """Take the rows that may settle a notation before the first is read; fewer, if they're long."""
    taken, size = [], 0
    for line, cells in islice(rows, _ROWS_LOOKED_AHEAD):
        taken.append((line, cells))
        ids = cells.get("block_ids") if isinstance(cells, dict) else None
        size += len(ids) if isinstance(ids, list | str) else 0
        if size > _IDS_LOOKED_AHEAD:
            break
    return taken


def _respelled(cells: Cells, columns: Mapping[str, Column], notation: Notation) -> Cells:
    for field, cell in cells.items():
        if not isinstance(cell, str):
            continue
        text = cell.strip()
        if field in _OPTIONAL and text.lower() in _NULL_WORDS:
            cells[field] = None
        elif field in _IS_COUNT:
            if text.isascii() and text.isdecimal() and len(text) <= _LONGEST_PLAIN_NUMBER:
                cells[field] = int(text)
            else:
                cells[field] = notation.respell(text, field, columns[field].name, _IS_COUNT[field])
        elif field in _OPTIONAL:
            cells[field] = unicodedata.normalize("NFC", text)
    return cells
