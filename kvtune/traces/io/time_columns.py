"""Columns of times: converted at once where they are plain, and else cell by cell."""

import re
from decimal import Decimal
from itertools import compress, repeat
from types import NoneType

import numpy as np
from numpy.typing import NDArray

from kvtune.traces.columns import Flags, Indexes
from kvtune.traces.io.rows import Rows
from kvtune.traces.io.times import EXACT, ISO, NS_PER_S, NS_PER_UNIT, Clock, elapsed_ns
from kvtune.traces.limits import MAX_TIME_NS

_EXACT_IN_FLOAT = 2**53
_UTC_DATE_LINES = re.compile(
    r"(?:(?:19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|\+00:00)?\n)++", re.ASCII
)


def time_column_ns(clock: Clock, rows: Rows, key: str, where: Flags) -> Indexes:
    """Read the times of some rows as `clock.read_ns` would, in order. The others get 0."""
    times_ns, unread = np.zeros(len(rows), np.int64), where & rows.sound
    may_be_plain = True
    for row, time_ns in rows.each(where, lambda at: clock.read_ns(rows.fields(at, [key]), key)):
        times_ns[row] = time_ns
        if may_be_plain and clock.is_settled:
            unread[: row + 1] = may_be_plain = False
            unit = str(clock.unit)
            plain_ns = _plain_times_ns(rows, key, unread, unit)
            if plain_ns is not None and clock.admit(int(plain_ns.min()), int(plain_ns.max())):
                clock.times_read += len(plain_ns)
                clock.has_fractions |= bool((plain_ns % NS_PER_UNIT.get(unit, 1)).any())
                times_ns[unread] = plain_ns
                break
    return times_ns


def elapsed_column_s(rows: Rows, key: str, unit: str) -> NDArray[np.float64]:
    """Read lengths of time as `elapsed_ns` would, with NaN where a row has none."""
    lengths_s, unread = np.full(len(rows), np.nan), rows.has(key) & rows.sound
    plain_ns = _plain_times_ns(rows, key, unread, unit)
    if plain_ns is not None:
        is_plain = (plain_ns > 0) & (plain_ns <= _EXACT_IN_FLOAT)
        lengths_s[unread], unread[unread.copy()] = plain_ns / NS_PER_S, ~is_plain
    for row, length_ns in rows.each(unread, lambda r: elapsed_ns(rows.fields(r, [key]), key, unit)):
        lengths_s[row] = length_ns / NS_PER_S
    return lengths_s


def _plain_times_ns(rows: Rows, key: str, where: Flags, unit: str) -> Indexes | None:
    """Convert some cells at once, if all are numbers in range, or all ISO 8601 dates in UTC."""
    if unit != ISO and rows.types(key) <= {int, NoneType} and where.any():
        numbers, is_integer = (column[where] for column in rows.integers(key))
        is_plain = is_integer.all() and _in_range(int(numbers.min()), int(numbers.max()), unit)
        return numbers * NS_PER_UNIT[unit] if is_plain else None
    cells = list(compress(rows.cells(key), where.tolist()))
    kinds = set(map(type, cells))
    if not cells or not kinds <= ({str} if unit == ISO else {int, Decimal}):
        return None
    try:
        if unit == ISO:
            return _utc_dates_ns(cells)
        if not _in_range(min(cells), max(cells), unit):
            return None
    except (ValueError, ArithmeticError):  # a 30th of February, or NaN
        return None
    scaled = map(EXACT.multiply, cells, repeat(Decimal(NS_PER_UNIT[unit])))
    return np.fromiter(map(round, scaled), np.int64, len(cells))


def _in_range(lowest: int | Decimal, highest: int | Decimal, unit: str) -> bool:
    limit = MAX_TIME_NS // NS_PER_UNIT[unit] - 1
    return -limit < lowest and highest < limit


def are_utc_dates(texts: list[str]) -> bool:
    """Tell whether all have the usual form of ISO 8601, in UTC or with no zone."""
    lines = "\n".join([*texts, ""])
    return lines.count("\n") == len(texts) and bool(_UTC_DATE_LINES.fullmatch(lines))


def _utc_dates_ns(texts: list[str]) -> Indexes | None:
    if not are_utc_dates(texts):
        return None
    bare = "\n".join(texts).replace("Z", "").replace("+00:00", "").split("\n")
    return np.array(bare, "datetime64[ns]").view(np.int64)
