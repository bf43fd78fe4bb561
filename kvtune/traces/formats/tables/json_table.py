"""JSON records as a table, whose columns are the keys of its first records."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from kvtune.errors import InputError
from kvtune.traces.formats.base.salts import SPELLINGS
from kvtune.traces.formats.tables.columns import unknown_column, usual_field
from kvtune.traces.formats.tables.table import Row, Table
from kvtune.traces.io.fields import BadRecordError, Fields, plain, show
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

    def rows(self, column_of: Mapping[str, str]) -> Iterator[Row]:
        wanted = {field: plain(name) for field, name in column_of.items()}
        unseen = {field for field, name in column_of.items() if name not in self.columns}
        checked = set(self.columns)
        for line, content in self._source.records():
            if isinstance(content, BadRecordError):
                yield line, content
                continue
            for name in set(content.names()) - checked:
                self._refuse_late_column(name, wanted, line)
                checked.add(name)
            cells = {field: _cell(content, name) for field, name in wanted.items()}
            unseen = {field for field in unseen if cells[field] is None}
            yield line, cells
        if unseen:
            field = min(unseen)
            raise unknown_column(self, field, column_of[field], self._source.name)

    def _refuse_late_column(self, name: str, wanted: Mapping[str, str], line: int) -> None:
        field = usual_field(name)
        if field in _NEVER_IGNORED and field not in wanted:
            raise InputError(
                f"{self._source.name}, line {line}: has {show(name)}, which the first "
                f"{_SAMPLED_RECORDS} records lack. Pass --column {field}={name}."
            )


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


def _cell(record: Fields | dict[str, object], name: str) -> object:
    """Follow a plain dotted name. A key may itself hold dots, as OpenTelemetry's do."""
    keys = tuple(record.names() if isinstance(record, Fields) else record)
    for key, rest in _leading_keys(keys, name):
        value = record.get(key)
        if rest:
            value = _cell(value, rest) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


@lru_cache(maxsize=256)
def _leading_keys(keys: tuple[str, ...], name: str) -> list[tuple[str, str]]:
    """Return each key that a name starts with, and the rest of the name."""
    return [(key, name[len(plain(key)) :]) for key in keys if name.startswith(plain(key))]
