"""A batch of records as columns.

A column whose cells are all plain is checked and converted at once. Any other cell goes to the
rule for one value, in `Fields`, so that a value has one meaning and a fault one message.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import is_not
from types import NoneType
from typing import Any, TypeAlias, TypeVar

import numpy as np

from kvtune.errors import InputError
from kvtune.traces.columns import Flags, Indexes, Keys
from kvtune.traces.io.fields import AmbiguityError, BadRecordError, Fields
from kvtune.traces.io.integer_lists import ArrowArray
from kvtune.traces.limits import MAX_REQUEST_TOKENS

T = TypeVar("T")
Fault = BadRecordError | AmbiguityError | InputError
Column: TypeAlias = list[Any] | ArrowArray

_KEY_TYPES = {str, int, NoneType}  # of these, only equal values are equal: true is also 1


class NoSoundRowError(Exception):
    """Every row of a batch has a fault, so nothing is left to check."""


class Rows:
    """Cells are as JSON gives them, or None. A column of int64, or of lists of integers with no
    gaps inside, may be an Arrow array.

    A row keeps its first fault, and what is returned for it then means nothing.
    """

    def __init__(
        self, lines: Indexes, columns: Mapping[str, Column], faults: dict[int, Fault] | None = None
    ) -> None:
        self.lines = lines
        self.faults = faults or {}
        self.sound = np.ones(len(lines), np.bool_)
        self.sound[list(self.faults)] = False
        self._columns: dict[str, Column] = {}
        self._types: dict[str, set[type]] = {}
        for key, cells in columns.items():
            self.put(key, cells)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, key: str) -> bool:
        """Tell whether any row has a value."""
        return key in self._columns

    def names(self) -> list[str]:
        return list(self._columns)

    def column(self, key: str) -> Column:
        return self._columns[key] if key in self else [None] * len(self)

    def cells(self, key: str) -> list[Any]:
        return as_cells(self.column(key))

    def types(self, key: str) -> set[type]:
        return self._types.get(key, {NoneType})

    def put(self, key: str, cells: Column) -> None:
        types = set(map(type, cells)) if isinstance(cells, list) else _types_in_array(cells)
        if str in types and "" in cells:
            self.put(key, [None if cell == "" else cell for cell in cells])
        elif types == {NoneType}:
            self._columns.pop(key, None)
            self._types.pop(key, None)
        else:
            self._columns[key], self._types[key] = cells, types

    def part(self, start: int, stop: int) -> "Rows":
        rows = np.flatnonzero(~self.sound[start:stop]).tolist()
        columns = {key: cells[start:stop] for key, cells in self._columns.items()}
        return Rows(self.lines[start:stop], columns, {at: self.faults[start + at] for at in rows})

    def has(self, key: str) -> Flags:
        if key not in self or NoneType not in self.types(key):
            return np.full(len(self), key in self)
        if not isinstance(column := self.column(key), list):
            return np.array(column.is_valid())
        return np.fromiter(map(is_not, column, repeat(None)), np.bool_, len(self))

    def fields(self, row: int, keys: Iterable[str] | None = None) -> Fields:
        keys = self._columns if keys is None else filter(self.__contains__, keys)
        cells = {key: as_cells(self._columns[key][row : row + 1])[0] for key in keys}
        return Fields(cells, "the row")

    def refuse(self, row: int, fault: Fault) -> None:
        self.faults.setdefault(row, fault.with_traceback(None))
        self.sound[row] = False
        if len(self.faults) == len(self):
            raise NoSoundRowError

    def each(self, where: Flags, rule: Callable[[int], T]) -> Iterator[tuple[int, T]]:
        """Apply a rule to some sound rows, one by one, and yield those that pass it."""
        for row in np.flatnonzero(where & self.sound).tolist():
            try:
                result = rule(row)
            except (BadRecordError, AmbiguityError, InputError) as fault:
                self.refuse(row, fault)
            else:
                yield row, result

    def check(self, where: Flags, rule: Callable[[int], object]) -> None:
        for _ in self.each(where, rule):
            pass

    def integers(self, key: str) -> tuple[Indexes, Flags]:
        """Return the cells that are integers of 64 bits, with 0 for others, and which they are."""
        cells, is_integer = self.column(key), np.full(len(self), int in self.types(key))
        if int in self.types(key):
            if not isinstance(cells, list):
                return np.array(cells.fill_null(0) if cells.null_count else cells), self.has(key)
            if len(self.types(key)) > 1:
                is_integer = np.array([type(cell) is int for cell in cells])
                cells = [cell if type(cell) is int else 0 for cell in cells]
            with suppress(OverflowError):
                return np.fromiter(cells, np.int64, len(self)), is_integer
        return np.zeros(len(self), np.int64), np.zeros(len(self), np.bool_)

    def counts(self, key: str, where: Flags | None = None) -> Indexes:
        """Read the count that every row needs, or only some; the others get 0."""
        where = self.sound if where is None else where
        counts, is_plain = self.integers(key)
        is_plain &= where & (counts >= 0) & (counts <= MAX_REQUEST_TOKENS)
        counts[~is_plain] = 0
        for row, count in self.each(where & ~is_plain, lambda r: self.fields(r, [key]).count(key)):
            counts[row] = count
        return counts

    def labels(self, key: str) -> Keys:
        if key in self and self.types(key) <= _KEY_TYPES:
            found = Keys.of(self.cells(key))
            names = [None if cell is None else str(cell).strip() or None for cell in found.keys]
            return Keys(found.codes, names)
        return self.by_value([key], lambda fields: fields.label(key))

    def flags(self, key: str) -> Flags:
        return self.by_value([key], lambda fields: fields.flag(key)).where(bool)

    def by_value(self, keys: Sequence[str], rule: Callable[[Fields], object]) -> Keys:
        """Apply a rule once to each distinct set of some cells."""
        codes = np.zeros(len(self), np.int64)
        if keys := list(filter(self.__contains__, keys)):
            is_plain = all(self.types(key) <= _KEY_TYPES for key in keys)
            columns = (self.cells(key) if is_plain else map(repr, self.cells(key)) for key in keys)
            codes = Keys.of(list(zip(*columns, strict=True))).codes
        results: list[object] = []
        faults = {}
        for row in np.unique(codes, return_index=True)[1].tolist() if keys else [0]:
            try:
                results.append(rule(self.fields(row, keys)))
            except BadRecordError as fault:
                faults[len(results)] = fault
                results.append(None)
        for row in np.flatnonzero(np.isin(codes, list(faults))).tolist() if faults else ():
            self.refuse(row, faults[int(codes[row])])
        return Keys(codes, results)


def as_cells(column: Column) -> list[Any]:
    return column if isinstance(column, list) else list(column.to_pylist())


def _types_in_array(array: ArrowArray) -> set[type]:
    types: set[type] = {NoneType} if array.null_count else set()
    if array.null_count < len(array):
        types.add(list if array.type.num_fields else int)
    return types
