"""Numbers and dates as a spreadsheet writes them, in any locale."""

import re
from collections.abc import Iterable

from kvtune.traces.io.fields import AmbiguityError, BadRecordError, show

DECIMAL_MARKS = _POINT, _COMMA = ("decimal-point", "decimal-comma")
DATE_ORDERS = _DAY_FIRST, _MONTH_FIRST = ("day-first", "month-first")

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
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME_OF_DAY = r",?[ T]+(?P<hour>\d\d?)(?P<rest>:[\d:.,]+)\s*(?P<half>[AP]M)?(?P<zone>.*)"
_DATES = [
    re.compile(date + _TIME_OF_DAY, re.ASCII | re.IGNORECASE)
    for date in (
        r"(?P<first>\d\d?)[/-](?P<second>\d\d?)[/-](?P<year>\d{4})",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<year>\d{4})[/.](?P<month>\d\d?)[/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)[ /-](?P<month>[a-z]{3,9})[ /-](?P<year>\d{4})",
        r"(?P<month>[a-z]{3,9}) (?P<day>\d\d?),? (?P<year>\d{4})",
    )
]
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LONGEST_CELL = 200


class Notation:
    """Respells the cells of one file. 1,250 and 01/02/2024 are settled by other cells, or hints."""

    def __init__(self, hints: Iterable[str], point_is_decimal: bool) -> None:
        self._hints = set(hints)
        self._seen: set[str] = set()
        self._point_is_decimal = point_is_decimal

    def learn(self, text: str, is_count: bool) -> dict[str, str]:
        """Return a cell's reading under each convention that fits it, and note a sole one."""
        if len(text) > _LONGEST_CELL or _ISO_DATE.match(text):
            return {}
        readings = _number_readings(text) or _date_readings(text)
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
    text = text.replace("\u202f", " ")  # newer systems put this space before AM and PM
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if not found:
        return {}
    parts = found.groupdict()
    hour = int(parts["hour"])
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
    clock = f"{hour:02}{parts['rest']}{parts['zone']}"
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        days = {_DAY_FIRST: (second, first), _MONTH_FIRST: (first, second)}
    else:
        days = {"": (_month_number(parts["month"]), int(parts["day"]))}
    return {
        order: f"{parts['year']}-{month:02}-{day:02} {clock}"
        for order, (month, day) in days.items()
        if 1 <= month <= len(_MONTHS)
    }


def _month_number(month: str) -> int:
    if month.isdecimal():
        return int(month)
    return _MONTHS.index(name) + 1 if (name := month[:3].lower()) in _MONTHS else 0
