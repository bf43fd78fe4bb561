"""Delimited text: find its separator and its header, and stream its rows."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from kvtune.traces.formats.tables.columns import usual_field
from kvtune.traces.formats.tables.table import Row, Table
from kvtune.traces.io.fields import BadRecordError, as_number, plain
from kvtune.traces.io.json_records import too_long
from kvtune.traces.io.sources import Source
from kvtune.traces.limits import MAX_RECORD_BYTES, MAX_TITLE_LINES

_SEPARATORS = ",;\t|"
_BOM = "\ufeff"
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")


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

    def rows(self, column_of: Mapping[str, str]) -> Iterator[Row]:
        places = [(field, self.columns.index(name)) for field, name in column_of.items()]
        lines = self._lines()
        yield from self._above_header(islice(lines, self._header.line))
        width = len(self.columns)
        for line, cells in self._records(lines):
            if isinstance(cells, BadRecordError):
                yield line, cells
            elif not any(map(str.strip, cells)) or self._repeats_header(cells):
                continue
            elif len(cells) < width or any(map(str.strip, cells[width:])):
                yield line, _wrong_width(len(cells), width)
            else:
                yield line, {field: cells[place].strip() for field, place in places}

    def _lines(self) -> Iterator[str]:
        # Bytes of a legacy code page stay distinct, and matter only in a column that is read.
        text = io.TextIOWrapper(self._source.stream, "utf-8", "backslashreplace", newline="")
        number, last = 0, ""
        while line := text.readline(MAX_RECORD_BYTES + 1):
            number, last = number + 1, line
            if len(line) > MAX_RECORD_BYTES:
                raise too_long(self._source.name, number)
            yield line.removeprefix(_BOM)
        if number > self._header.line and last.strip() and not last.endswith(("\n", "\r", '"')):
            self.unended_line = number

    def _above_header(self, lines: Iterable[str]) -> Iterator[Row]:
        """Count the title rows. A request among them must not vanish as one."""
        for number, line in enumerate(list(lines)[:-1], 1):
            cells = _stripped(next(csv.reader([line], delimiter=self._header.separator), []))
            if sum(as_number(cell) is not None for cell in cells) > 1:
                yield number, BadRecordError("a row of numbers is above the header")
            elif cells and not line.startswith("sep="):
                self.title_lines += 1

    def _records(self, lines: Iterator[str]) -> Iterator[tuple[int, list[str] | BadRecordError]]:
        """Yield each record with its first line. A quoted cell may span several."""
        first = self._header.line + 1
        taken: list[str] = []

        def noted() -> Iterator[str]:
            size = 0
            for line in lines:
                size = len(line) + (size if taken else 0)
                if size > MAX_RECORD_BYTES:
                    raise too_long(self._source.name, first)
                taken.append(line)
                yield line

        records = self._parser(noted())
        while (cells := _next_record(records)) is not None:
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
