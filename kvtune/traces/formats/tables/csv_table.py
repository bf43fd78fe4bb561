"""Delimited text: find its separator and its header, and stream its rows."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from kvtune.traces.formats.tables.columns import usual_field
from kvtune.traces.formats.tables.table import Table
from kvtune.traces.io.fields import BadRecordError, as_number, plain
from kvtune.traces.io.json_records import too_long
from kvtune.traces.io.rows import Fault, Rows
from kvtune.traces.io.sources import Source
from kvtune.traces.limits import MAX_RECORD_BYTES, MAX_TITLE_LINES

_SEPARATORS = ",;\t|"
_BOM = "\ufeff"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")
_CLOSED = ("\n", "\r", '"')
_BATCH_CHARACTERS = 2**18

_Record = tuple[int, list[str] | BadRecordError]  # with its first line


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def find_header(head: bytes, wanted: Collection[str]) -> Header | None:
    """Take the first row with the most known names, and among those the most cells."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    lines = io.StringIO(head.decode(errors="backslashreplace"), newline="")
    wanted = {plain(name) for name in wanted}
    best, best_score = None, (0, 1)
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        if _CONTROL.search(line):
            break
        for separator in _SEPARATORS:
            names = _stripped(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            known = sum(bool(usual_field(n)) or plain(n) in wanted for n in names if n)
            if len(names) > 1 and (known, len(names)) > best_score:
                best, best_score = Header(number, separator, names), (known, len(names))
    return best


class CsvTable(Table):
    def __init__(self, source: Source, header: Header) -> None:
        self.columns = header.names
        self.point_is_decimal = header.separator == ","
        self._source = source
        self._header = header

    def rows(self, column_of: Mapping[str, str]) -> Iterator[Rows]:
        places = {field: self.columns.index(name) for field, name in column_of.items()}
        lines = _Lines(self._source)
        if above := list(self._above_header(islice(lines, self._header.line))):
            yield _as_rows(above, places)
        while batch := lines.batch():
            first = lines.number - len(batch) + 1
            if (tidy := self._tidy_columns(batch)) is not None:
                columns = {field: list(map(str.strip, tidy[at])) for field, at in places.items()}
                yield Rows(np.arange(first, lines.number + 1), columns)
            elif records := list(self._requests(self._records(batch, lines, first))):
                yield _as_rows(records, places)
        last = lines.last
        if lines.number > self._header.line and last.strip() and not last.endswith(_CLOSED):
            self.unended_line = lines.number

    def _tidy_columns(self, lines: list[str]) -> list[tuple[str, ...]] | None:
        """Parse lines at once, if each is a request with a cell for every column."""
        try:
            records = list(self._parser(lines))
        except csv.Error:
            return None
        if len(records) < len(lines) or set(map(len, records)) != {len(self.columns)}:
            return None
        columns = list(zip(*records, strict=True))
        return columns if {"", self.columns[0]}.isdisjoint(map(str.strip, columns[0])) else None

    def _requests(self, records: Iterable[_Record]) -> Iterator[_Record]:
        width = len(self.columns)
        for line, cells in records:
            if isinstance(cells, BadRecordError):
                yield line, cells
            elif not any(map(str.strip, cells)) or self._repeats_header(cells):
                continue
            elif len(cells) < width or any(map(str.strip, cells[width:])):
                yield line, _wrong_width(len(cells), width)
            else:
                yield line, cells

    def _above_header(self, lines: Iterable[str]) -> Iterator[_Record]:
        """Count the title rows. A request among them must not vanish as one."""
        for number, line in enumerate(list(lines)[:-1], 1):
            cells = _stripped(next(csv.reader([line], delimiter=self._header.separator), []))
            if sum(as_number(cell) is not None for cell in cells) > 1:
                yield number, BadRecordError("a row of numbers is above the header")
            elif cells and not line.startswith("sep="):
                self.title_lines += 1

    def _records(self, batch: list[str], more: Iterable[str], first: int) -> Iterator[_Record]:
        """Yield each record with its first line. A quoted cell may go on into `more` lines."""
        end = first + len(batch)
        taken: list[str] = []

        def noted() -> Iterator[str]:
            size = 0
            for line in chain(batch, more):
                size = len(line) + (size if taken else 0)
                if size > MAX_RECORD_BYTES:
                    raise too_long(self._source.name, first)
                taken.append(line)
                yield line

        records = self._parser(noted())
        while first < end and (cells := _next_record(records)) is not None:
            if taken[1:] and (isinstance(cells, BadRecordError) or len(cells) < len(self.columns)):
                # A stray quote swallows the lines after it, and each of them must be counted.
                for number, line in enumerate(taken, first):
                    yield number, _next_record(self._parser([line])) or []
            else:
                yield first, cells
            first += len(taken)
            taken.clear()

    def _parser(self, lines: Iterable[str]) -> Iterator[list[str]]:
        separator = self._header.separator
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)

    def _repeats_header(self, cells: list[str]) -> bool:
        """Files that were joined keep their headers."""
        return cells[0].strip() == self.columns[0] and _stripped(cells) == self.columns


class _Lines:
    """The lines of a file, singly or in batches."""

    def __init__(self, source: Source) -> None:
        # Bytes of a legacy code page stay distinct, and matter only in a column that is read.
        self._text = io.TextIOWrapper(source.stream, "utf-8", "backslashreplace", newline="")
        self._name = source.name
        self.number, self.last = 0, ""

    def __iter__(self) -> Iterator[str]:
        while lines := self._read(0):
            yield lines[0]

    def batch(self) -> list[str]:
        return self._read(min(_BATCH_CHARACTERS, MAX_RECORD_BYTES))

    def _read(self, characters: int) -> list[str]:
        text = self._text.read(characters) + self._text.readline(MAX_RECORD_BYTES + 1)
        lines = io.StringIO(text, newline="").readlines() if characters else [text] * bool(text)
        if lines:
            self.number, self.last = self.number + len(lines), lines[-1]
            if len(self.last) > MAX_RECORD_BYTES:
                raise too_long(self._name, self.number)
        return [line.removeprefix(_BOM) for line in lines] if _BOM in text else lines


def _as_rows(records: list[_Record], places: Mapping[str, int]) -> Rows:
    columns = {
        field: [cells[at].strip() if isinstance(cells, list) else None for _, cells in records]
        for field, at in places.items()
    }
    faults: dict[int, Fault] = {
        row: cells for row, (_, cells) in enumerate(records) if isinstance(cells, BadRecordError)
    }
    return Rows(np.array([line for line, _ in records]), columns, faults)


def _next_record(records: Iterator[list[str]]) -> list[str] | BadRecordError | None:
    try:
        return next(records, None)
    except csv.Error:
        return BadRecordError("a quote is not closed, or has text right after it")


def _stripped(cells: list[str]) -> list[str]:
    """Drop the spaces around cells, and empty cells at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _wrong_width(cells: int, columns: int) -> BadRecordError:
    cause = f"the header has {columns:,} columns, but the row has {cells:,}"
    if cells < columns:
        return BadRecordError(cause)
    return BadRecordError(cause, "Put quotes around a cell that holds the separator")
