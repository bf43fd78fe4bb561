"""Times as whole nanoseconds, so that none is rounded before the first is subtracted."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Context, Decimal

from kvtune.errors import InputError
from kvtune.traces.io.fields import AmbiguityError, BadRecordError, Fields, as_number, show
from kvtune.traces.limits import MAX_SPAN_S, MAX_TIME_NS

NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
NS_PER_S = NS_PER_UNIT["s"]
ISO = "iso"
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST_EPOCH_NS = 10**18  # in 2001; a smaller time is taken to be relative
OUTPUT_TOKENS_PER_S = 50  # assumed wherever arrivals are invented
TIME_LIKE_KEY = re.compile(r"time|arriv|^(?:t|ts|date|start)$|_(?:at|ts)$")

_EXACT = Context(prec=200)
_LATEST_EPOCH_NS = 4 * 10**18  # in 2096
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_FRACTION = re.compile(r"(?<=:\d\d)[.,](\d+)")


class Clock:
    """Reads the timestamps of a trace, all in the unit that the first one settles."""

    def __init__(self, given_unit: str | None, default_unit: str | None) -> None:
        self.unit: str | None = None
        self.guessed = False  # the unit was taken from the size of the numbers
        self._given_unit = given_unit
        self._default_unit = default_unit
        self._only_zeros = True

    def read_ns(self, fields: Fields, key: str) -> int:
        value = fields.require(key)
        number = as_number(value)
        if number is None:
            unit, time_ns = ISO, _iso_ns(key, value)
        else:
            unit = self._unit_of(number)
            time_ns = _to_ns(number, unit)
        if self.unit not in (None, unit):
            raise BadRecordError(f"{key} is {show(value)}, but the trace mixes numbers and dates")
        guessed = unit not in (ISO, self._given_unit, self._default_unit)
        if abs(time_ns) >= MAX_TIME_NS or (guessed and not _is_recent(time_ns)):
            raise BadRecordError(
                f"{key} is {show(value)}, which is out of range for a time in {unit}",
                "Fix the line, or give the unit with --time-unit",
            )
        self.unit, self.guessed = unit, guessed
        self._only_zeros = self._only_zeros and not time_ns
        return time_ns

    def _unit_of(self, number: int | Decimal) -> str:
        if self.unit is not None and self.unit != ISO:
            if self._only_zeros and not self._given_unit and _epoch_unit(number):
                raise AmbiguityError(
                    f"the time {show(number)} looks like an epoch time, but those before it are 0, "
                    "which may stand for a missing time. Fix those, or pass --time-unit."
                )
            return self.unit
        if unit := self._given_unit or _epoch_unit(number) or self._default_unit:
            return unit
        raise AmbiguityError(
            f"the time {show(number)} isn't an epoch time, and nothing says which unit it is in. "
            f"Pass --time-unit with one of {', '.join(NS_PER_UNIT)}."
        )


def elapsed_ns(fields: Fields, key: str, unit: str = "s") -> int:
    """Read a length of time."""
    value = fields.require(key)
    number = as_number(value)
    if number is None or number < 0 or _to_ns(number, unit) > MAX_SPAN_S * NS_PER_S:
        raise BadRecordError(f"{key} is {show(value)}, not a time from 0 to {MAX_SPAN_S:,} s")
    return _to_ns(number, unit)


def span_error() -> InputError:
    return InputError(
        "the requests span more than ten years. Check --time-unit and --session-gap, "
        "and that all times count from the same origin."
    )


def _to_ns(number: int | Decimal, unit: str) -> int:
    if isinstance(number, int):
        return number * NS_PER_UNIT[unit]
    return round(_EXACT.multiply(number, NS_PER_UNIT[unit]))


def _epoch_unit(number: int | Decimal) -> str | None:
    return next((unit for unit in NS_PER_UNIT if _is_recent(_to_ns(number, unit))), None)


def _is_recent(time_ns: int) -> bool:
    return EARLIEST_EPOCH_NS <= time_ns < _LATEST_EPOCH_NS


def _iso_ns(key: str, value: object) -> int:
    problem = BadRecordError(f"{key} is {show(value)}, not a number or an ISO 8601 time")
    if not isinstance(value, str) or not _DATE.match(text := value.strip().upper()):
        raise problem
    fraction = _FRACTION.search(text)  # datetime would keep only six digits
    try:
        moment = datetime.fromisoformat(_FRACTION.sub("", text).replace(" UTC", "Z"))
    except ValueError:
        raise problem from None
    seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(seconds=1)
    return seconds * NS_PER_S + (int(fraction[1][:9].ljust(9, "0")) if fraction else 0)
