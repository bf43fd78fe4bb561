"""The rows of one table, with every cell spelled as in clean JSON."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from types import NoneType

from kvtune.traces.formats.base.salts import SPELLINGS
from kvtune.traces.formats.tables.columns import ColumnChoice
from kvtune.traces.formats.tables.notation import Notation
from kvtune.traces.formats.tables.table import Table
from kvtune.traces.io.rows import NoSoundRowError, Rows
from kvtune.traces.io.time_columns import are_utc_dates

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
_BATCHES_LOOKED_AHEAD = 3
_LONGEST_PLAIN_NUMBER = 30
_WHOLE_LINES = re.compile(r"(?:[0-9]{1,30}+\n)++")
_DECIMAL_LINES = re.compile(r"(?:[0-9]{1,30}+(?:\.[0-9]{1,30}+)?\n)++")


def table_rows(table: Table, columns: Mapping[str, ColumnChoice]) -> Iterator[Rows]:
    hints = (hint for column in columns.values() for hint in column.hints)
    notation = Notation(hints, table.point_is_decimal)
    batches = table.rows({field: column.name for field, column in columns.items()})
    for rows in _after_looking_ahead(batches, notation):
        for field in _OPTIONAL:
            if str in rows.types(field):
                rows.put(field, _respelled_names(rows.cells(field), field))
        with suppress(NoSoundRowError):
            _respell_numbers(rows, columns, notation)
        yield rows


def _after_looking_ahead(batches: Iterator[Rows], notation: Notation) -> Iterator[Rows]:
    """Let the first rows settle a notation before one is read; fewer, if they're long."""
    ahead, left = [], _ROWS_LOOKED_AHEAD
    for rows in islice(batches, _BATCHES_LOOKED_AHEAD):
        ahead.append(rows)
        for field, is_count in _IS_COUNT.items():
            for cell in rows.cells(field)[:left] if str in rows.types(field) else ():
                if isinstance(cell, str):
                    notation.learn(cell.strip(), is_count)
        if (left := left - len(rows)) <= 0:
            break
    return chain(iter(ahead), batches)


def _respelled_names(cells: list[object], field: str) -> list[object]:
    def respelled(text: str) -> str | None:
        if text.lower() in _NULL_WORDS:
            return None
        return text if field in _IS_COUNT else unicodedata.normalize("NFC", text)

    texts = {cell for cell in cells if isinstance(cell, str)}
    changed = {text: new for text in texts if (new := respelled(text.strip())) != text}
    if not changed:
        return cells
    return [changed.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]


def _respell_numbers(rows: Rows, columns: Mapping[str, ColumnChoice], notation: Notation) -> None:
    """Cells that aren't plain go row by row, since each may settle the notation of later ones."""
    texts = [field for field in columns if field in _IS_COUNT and str in rows.types(field)]
    odd = {f: list(rows.cells(f)) for f in texts if not _convert_plain(rows, f, notation)}

    def respell(row: int) -> None:
        for field, cells in odd.items():
            if not isinstance(cells[row], str):
                continue
            text = cells[row].strip()
            if text.isascii() and text.isdecimal() and len(text) <= _LONGEST_PLAIN_NUMBER:
                cells[row] = int(text)
            else:
                cells[row] = notation.respell(text, field, columns[field].name, _IS_COUNT[field])

    if odd:
        rows.check(rows.sound, respell)
    for field, cells in odd.items():
        rows.put(field, cells)


def _convert_plain(rows: Rows, field: str, notation: Notation) -> bool:
    """Convert a column of text at once, if its cells have one reading and settle nothing."""
    if not rows.types(field) <= {str, NoneType}:
        return False
    cells = rows.cells(field)
    texts = cells if rows.types(field) == {str} else list(filter(None, cells))
    lines = "\n".join([*texts, ""])
    if lines.count("\n") != len(texts):
        return False
    kind: type
    if _WHOLE_LINES.fullmatch(lines):
        kind = int
    elif not _IS_COUNT[field] and notation.has_decimal_point and _DECIMAL_LINES.fullmatch(lines):
        kind = Decimal
    else:
        return are_utc_dates(texts)
    numbers = map(kind, texts)
    rows.put(field, list(numbers) if texts is cells else [cell and next(numbers) for cell in cells])
    return True
