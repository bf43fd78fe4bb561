"""Columns that hold more than a number a row: lists of block ids, and names."""

from array import array
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import compress, count, filterfalse
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

ABSENT = -1

Flags = NDArray[np.bool_]
Indexes = NDArray[np.int64]
Ids = NDArray[np.uint64]


@dataclass(frozen=True)
class IdLists:
    """Row r has the packed ids `values[starts[r]:][:counts[r]]`, or a count of ABSENT."""

    values: Ids
    starts: Indexes
    counts: Indexes

    @classmethod
    def end_to_end(cls, values: Ids, counts: Indexes) -> Self:
        sizes = np.maximum(counts, 0)
        return cls(values, np.cumsum(sizes) - sizes, counts)

    @classmethod
    def of(cls, packed: Sequence[bytes | None]) -> Self:
        values = np.frombuffer(b"".join(filter(None, packed)), np.uint64)
        counts = [ABSENT if ids is None else len(ids) // values.itemsize for ids in packed]
        return cls.end_to_end(values, np.array(counts, np.int64))

    def __getitem__(self, rows: Flags) -> "IdLists":
        return IdLists(self.values, self.starts[rows], self.counts[rows])

    def tolist(self) -> list[bytes | None]:
        spans = zip(self.starts.tolist(), self.counts.tolist(), strict=True)
        return [None if n == ABSENT else self.values[at : at + n].tobytes() for at, n in spans]


@dataclass(frozen=True)
class Keys:
    """Row r has the key `keys[codes[r]]`. None is no key, and a key may be listed twice."""

    codes: Indexes
    keys: Sequence[Any]

    @classmethod
    def of(cls, cells: Sequence[Hashable]) -> Self:
        code_of = dict(zip(dict.fromkeys(cells), count()))
        return cls(np.fromiter(map(code_of.get, cells), np.int64, len(cells)), list(code_of))

    @classmethod
    def all(cls, key: Hashable, rows: int) -> Self:
        return cls(np.zeros(rows, np.int64), [key])

    def __getitem__(self, rows: Flags) -> "Keys":
        return Keys(self.codes[rows], self.keys)

    def tolist(self) -> list[Any]:
        return list(map(self.keys.__getitem__, self.codes.tolist()))

    def where(self, holds: Callable[[Any], object]) -> Flags:
        return np.fromiter(map(holds, self.keys), np.bool_, len(self.keys))[self.codes]

    def known(self) -> Flags:
        return np.array([key is not None for key in self.keys])[self.codes]

    def within(self, scope: Hashable) -> "Keys":
        """Make the keys differ from those of any other scope."""
        return Keys(self.codes, [None if key is None else (scope, key) for key in self.keys])

    def otherwise(self, other: "Keys") -> "Keys":
        codes = np.where(self.known(), self.codes, other.codes + len(self.keys))
        return Keys(codes, [*self.keys, *other.keys])

    def paired(self, other: "Keys") -> "Keys":
        if (width := len(other.keys)) == 1:
            return Keys(self.codes, [(key, other.keys[0]) for key in self.keys])
        pairs, codes = np.unique(self.codes * width + other.codes, return_inverse=True)
        own, others = Keys(pairs // width, self.keys), Keys(pairs % width, other.keys)
        return Keys(codes, list(zip(own.tolist(), others.tolist(), strict=True)))


class KeyNumbers:
    """Gives a key the same number in every batch: ABSENT to None, and from 0 to the others."""

    def __init__(self) -> None:
        self._number_of: dict[Hashable, int] = {None: ABSENT}

    def __len__(self) -> int:
        return len(self._number_of) - 1

    def keys(self) -> list[Hashable]:
        return list(self._number_of)[1:]

    def number(self, column: Keys) -> Indexes:
        is_used = np.bincount(column.codes, minlength=len(column.keys)) > 0
        used = list(compress(column.keys, is_used.tolist()))
        new = dict.fromkeys(filterfalse(self._number_of.__contains__, used))
        self._number_of.update(zip(new, count(len(self))))
        numbers = np.fromiter(map(self._number_of.get, used), np.int64, len(used))
        return numbers.take((np.cumsum(is_used) - 1)[column.codes])


def extend(column: "array[Any]", values: NDArray[Any]) -> None:
    """An `array` grows in place, where numpy would hold two copies for a moment."""
    column.frombytes(np.ascontiguousarray(values, column.typecode).view(np.uint8).data)


def ranges(starts: Indexes, counts: Indexes) -> Indexes:
    """Return the numbers of each range, one range after another."""
    ends = np.cumsum(counts)
    numbers: Indexes = np.repeat(starts - (ends - counts), counts)
    numbers += np.arange(len(numbers))
    return numbers
