"""Dates in any spelling, read only as far as they have one meaning."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

_DAY_FIRST = "day-first"
DATE_ORDERS = (_DAY_FIRST, "month-first")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
DATE_RULE = "a date with a day, a four-digit year and any zone as an offset, as in ISO 8601"

_NS_PER_S = 10**9
_LONGEST_DATE = 200
_YEARS = range(1001, 9999)
_TIME_OF_DAY = re.compile(
    r"(?<![\d+-])(\d\d?):([0-5]?\d)(?::([0-5]?\d)(?:[.,](\d+))?)?(?![\d:]|[.,]\d)", re.ASCII
)
_DAY_AND_MONTH = re.compile(r"(?<![\d/.-])(\d\d?)([/. -]) ?\d\d?\2 ?\d{4}", re.ASCII)
# The parser would take GMT+2 as POSIX does, for two hours west.
_BESIDE_AN_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-])|(?<=[+-]\d{4}) [A-Z(].*")
_UNLIKE_DEFAULTS = datetime(2000, 1, 1), datetime(2004, 3, 3)


def date_readings_ns(text: str) -> dict[str, int]:
    """Return the epoch time under each of DATE_ORDERS that fits, or under "" if none is needed."""
    if len(text) > _LONGEST_DATE:
        return {}
    text, past_ns = text.strip().upper(), 0
    # Only the hour is parsed, since many rows share it and the parser would drop nanoseconds.
    if clock := _TIME_OF_DAY.search(text):
        hour, minute, second, fraction = clock.groups("0")
        past_ns = (int(minute) * 60 + int(second)) * _NS_PER_S + int(fraction[:9].ljust(9, "0"))
        text = f"{text[: clock.start()].rstrip(':@ ')} {hour}:00{text[clock.end() :]}"
    return {order: time_ns + past_ns for order, time_ns in _readings_ns(text)}


def as_iso(time_ns: int) -> str:
    seconds, rest_ns = divmod(time_ns, _NS_PER_S)
    fraction = f".{rest_ns:09}".rstrip("0") if rest_ns else ""
    return f"{EPOCH + timedelta(seconds=seconds):%Y-%m-%d %H:%M:%S}{fraction}"


@lru_cache(maxsize=2**15)
def _readings_ns(text: str) -> list[tuple[str, int]]:
    text = _BESIDE_AN_OFFSET.sub("", text)
    numbers = _DAY_AND_MONTH.search(text)
    orders = ("",) if not numbers else (_DAY_FIRST,) if numbers[2] == "." else DATE_ORDERS
    readings = []
    for order in orders:
        if (moment := _parsed(text, order == _DAY_FIRST)) is None:
            continue
        # The parser changes an order that doesn't fit.
        if numbers and int(numbers[1]) != (moment.day if order == _DAY_FIRST else moment.month):
            continue
        time_ns = (moment - EPOCH) // timedelta(microseconds=1) * 1000
        readings.append((order if orders[1:] else "", time_ns))
    return readings


def _parsed(text: str, is_day_first: bool) -> datetime | None:
    """Return None wherever the parser would have to guess a part, a century or a zone."""
    from dateutil.parser import parse

    try:
        moment, again = (
            parse(text, default=default, dayfirst=is_day_first, tzinfos=_offset_s)
            for default in _UNLIKE_DEFAULTS
        )
        is_whole = moment - EPOCH == again - EPOCH and str(moment.year) in text
    except (ValueError, ArithmeticError):
        return None
    return moment if is_whole and moment.year in _YEARS else None


def _offset_s(zone_name: str | None, offset_s: int | None) -> int:
    if zone_name and offset_s is None:
        raise ValueError("a name like CST stands for several zones")
    return offset_s or 0
