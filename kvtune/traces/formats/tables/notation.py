"""Numbers and dates as a spreadsheet writes them, in any locale."""

import re
from collections.abc import Iterable

from kvtune.traces.io.dates import as_iso, date_readings_ns
from kvtune.traces.io.fields import AmbiguityError, BadRecordError, show

DECIMAL_MARKS = _POINT, _COMMA = ("decimal-point", "decimal-comma")

_GROUP_SPACES = " '\u00a0\u202f\u2019"
_NUMBER_WITH = {
    mark: re.compile(
        rf"([+-]?(?:\d{{1,60}}|[1-9]\d{{0,2}}(?:[{group}{_GROUP_SPACES}]\d{{3}}){{1,20}}))"
        rf"(?:[{decimal}](\d{{1,60}}))?([eE][+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, decimal, group in ((_POINT, ".", ","), (_COMMA, ",", "."))
}
# Excel shows a number of twelve digits or more with six, and saves what it shows.
_ROUNDED = re.compile(r"\d(?:[.,]\d{1,5})?E\+(?:1[1-9]|[2-9]\d)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LONGEST_CELL = 200


class Notation:
    """Respells the cells of one file. 1,250 and 01/02/2024 are settled by other cells, or hints."""

    def __init__(self, hints: Iterable[str], point_is_decimal: bool) -> None:
        self._hints = set(hints)
        self._seen: set[str] = set()
        self._point_is_decimal = point_is_decimal

    @property
    def has_decimal_point(self) -> bool:
        """Tell whether the cells so far, and any hint, all speak for a decimal point."""
        return (self._hints | self._seen) & {_POINT, _COMMA} == {_POINT} and _POINT in self._seen

    def learn(self, text: str, is_count: bool) -> dict[str, str]:
        """Return a cell's reading under each convention that fits it, and note a sole one."""
        if len(text) > _LONGEST_CELL or _ISO_DATE.match(text):
            return {}
        readings = _number_readings(text) or ({} if is_count else _date_readings(text))
        if is_count and _POINT in readings and _COMMA in readings:
            # 4,808 tokens are whole only with a thousands comma.
            if not _is_whole(readings[_COMMA]):
                del readings[_COMMA]
            elif not _is_whole(readings[_POINT]) and not self._point_is_decimal:
                del readings[_POINT]
        if len(readings) == 1:
            self._seen.update(readings)
        return readings

    def respell(self, text: str, field: str, column: str, is_count: bool) -> str:
        """Return a plain number or an ISO 8601 time. Other text is left to be refused."""
        refuse_rounded(text, field)
        readings = self.learn(text, is_count)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), text)
        for known in (self._hints, self._seen):
            if len(settled := known & readings.keys()) == 1:
                return readings[settled.pop()]
        if self._point_is_decimal and _POINT in readings and "." in text:
            return readings[_POINT]
        options = " or ".join(f"--column '{field}={column}:{hint}'" for hint in readings)
        raise AmbiguityError(
            f"{field} is {show(text)}, which could be {' or '.join(readings.values())}. "
            f"Pass {options}."
        )


def refuse_rounded(text: str, what: str) -> None:
    if _ROUNDED.fullmatch(text):
        raise BadRecordError(
            f"{what} is {show(text)}, which a spreadsheet has rounded",
            "Export the column again as text",
        )


def _number_readings(text: str) -> dict[str, str]:
    readings = {}
    for mark, pattern in _NUMBER_WITH.items():
        if number := pattern.fullmatch(text):
            whole, fraction, exponent = number.groups("")
            whole = re.sub(r"[^\d+-]", "", whole)
            readings[mark] = f"{whole}.{fraction}{exponent}" if fraction else whole + exponent
    if readings and re.search(r"[eE]", text):  # nobody groups thousands before an exponent
        return {m: r for m, r in readings.items() if "." in r} or readings
    return readings


def _is_whole(number: str) -> bool:
    return not number.partition(".")[2].strip("0")


def _date_readings(text: str) -> dict[str, str]:
    return {order: as_iso(time_ns) for order, time_ns in date_readings_ns(text).items()}
