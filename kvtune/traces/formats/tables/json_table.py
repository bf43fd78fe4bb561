"""JSON records as a table, whose columns are the keys of its first records."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache

from kvtune.errors import InputError
from kvtune.traces.formats.base.salts import SPELLINGS
from kvtune.traces.formats.tables.columns import unknown_column, usual_field
from kvtune.traces.formats.tables.table import Table
from kvtune.traces.io.fields import Fields, plain, show
from kvtune.traces.io.rows import Column, Fault, Rows, as_cells
from kvtune.traces.io.sources import Source

_SAMPLED_RECORDS = 100
_NEVER_IGNORED = ("block_ids", "model", "conversation", "tenant", *SPELLINGS)


class JsonTable(Table):
    def __init__(self, source: Source) -> None:
        self._source = source
        sample = source.sample(_SAMPLED_RECORDS)
        sound = [record.content for record in sample if isinstance(record.content, Fields)]
        self.columns = list({plain(n): n for fields in sound for n in names_in(fields)}.values())
        self.lists_every_column = len(sample) < _SAMPLED_RECORDS

    def rows(self, column_of: Mapping[str, str]) -> Iterator[Rows]:
        wanted = {field: plain(name) for field, name in column_of.items()}
        unseen = {field for field, name in column_of.items() if name not in self.columns}
        for records in self._source.rows():
            columns = {field: _column(records, name) for field, name in wanted.items()}
            rows = Rows(
                records.lines, columns, records.faults | self._late_columns(records, wanted)
            )
            unseen = {field for field in unseen if field not in rows}
            yield rows
        if unseen:
            field = min(unseen)
            raise unknown_column(self, field, column_of[field], self._source.name)

    def _late_columns(self, records: Rows, wanted: Mapping[str, str]) -> dict[int, Fault]:
        faults: dict[int, Fault] = {}
        for name in records.names():
            field = usual_field(name)
            if name not in self.columns and field in _NEVER_IGNORED and field not in wanted:
                row = int(records.has(name).argmax())
                faults[row] = InputError(
                    f"{self._source.name}, line {records.lines[row]}: has {show(name)}, which the "
                    f"first {_SAMPLED_RECORDS} records lack. Pass --column {field}={name}."
                )
        return faults


def names_in(fields: Fields) -> list[str]:
    """Return the keys of a record, with dotted names for those of nested objects."""
    names = []
    pending = [(name, fields.get(name)) for name in reversed(fields.names())]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += [(f"{name}.{key}", inner) for key, inner in reversed(value.items())]
        else:
            names.append(name)
    return names


def _column(records: Rows, name: str) -> Column:
    column = None
    for key, rest in _leading_keys(tuple(records.names()), name):
        if rest and dict not in records.types(key):
            continue
        cells = records.column(key)
        if rest:
            cells = [_cell(cell, rest) if isinstance(cell, dict) else None for cell in cells]
        if column is not None:
            pairs = zip(as_cells(column), as_cells(cells), strict=True)
            cells = [new if old is None else old for old, new in pairs]
        column = cells
    return [None] * len(records) if column is None else column


def _cell(record: dict[str, object], name: str) -> object:
    """Follow a plain dotted name. A key may itself hold dots, as OpenTelemetry's do."""
    keys = tuple(record)
    for key, rest in _leading_keys(keys, name):
        value = record.get(key)
        if rest:
            value = _cell(value, rest) if isinstance(value, dict) else None
        if value is not None:
            return None if isinstance(value, Decimal) and value.is_nan() else value
    return None


@lru_cache(maxsize=256)
def _leading_keys(keys: tuple[str, ...], name: str) -> list[tuple[str, str]]:
    """Return each key that a name starts with, and the rest of the name."""
    return [(key, name[len(plain(key)) :]) for key in keys if name.startswith(plain(key))]
