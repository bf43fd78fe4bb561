"""Times as whole nanoseconds, so that none is rounded before the first is subtracted."""

import re
from decimal import Context, Decimal

from kvtune.errors import InputError
from kvtune.traces.io.dates import DATE_RULE, date_readings_ns
from kvtune.traces.io.fields import AmbiguityError, BadRecordError, Fields, as_number, show
from kvtune.traces.limits import MAX_SPAN_S, MAX_TIME_NS

NS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
NS_PER_S = NS_PER_UNIT["s"]
ISO = "iso"
EARLIEST_EPOCH_NS = 10**18  # in 2001; a smaller time is taken to be relative
OUTPUT_TOKENS_PER_S = 50  # assumed wherever arrivals are invented
TIME_LIKE_KEY = re.compile(r"time|arriv|^(?:t|ts|date|start)$|_(?:at|ts)$")

EXACT = Context(prec=200)
_LATEST_EPOCH_NS = 4 * 10**18  # in 2096
_MAX_SPAN_NS = MAX_SPAN_S * NS_PER_S


class Clock:
    """Reads the timestamps of a trace, all in the unit that the first one settles."""

    def __init__(self, given_unit: str | None, default_unit: str | None) -> None:
        self.unit: str | None = None
        self.guessed = False  # the unit was taken from the size of the numbers
        self.times_read = 0
        self.has_fractions = False
        self._given_unit = given_unit
        self._default_unit = default_unit
        self._key = ""
        self._earliest_ns = self._latest_ns = 0

    @property
    def span_ns(self) -> int:
        return self._latest_ns - self._earliest_ns

    @property
    def is_assumed(self) -> bool:
        """Tell whether nothing but the format's custom speaks for the unit."""
        is_named = self._given_unit is not None or self._key.endswith(f"_{self.unit}")
        is_shown = self.unit in (None, ISO) or _is_recent(self._earliest_ns)
        return not (is_named or is_shown)

    @property
    def is_settled(self) -> bool:
        """Tell whether later times can only widen the span. Zeros alone settle no unit."""
        return bool(self._earliest_ns or self._latest_ns)

    def admit(self, earliest_ns: int, latest_ns: int) -> bool:
        """Widen the span to some times, unless `read_ns` might refuse one of them."""
        earliest_ns, latest_ns = (
            min(earliest_ns, self._earliest_ns),
            max(latest_ns, self._latest_ns),
        )
        is_doubtful = self.guessed and not (_is_recent(earliest_ns) and _is_recent(latest_ns))
        if is_doubtful or latest_ns - earliest_ns > _MAX_SPAN_NS:
            return False
        self._earliest_ns, self._latest_ns = earliest_ns, latest_ns
        return True

    def read_ns(self, fields: Fields, key: str) -> int:
        """Read a time that must lie within ten years of the others."""
        time_ns = self.read_end_ns(fields, key)
        if not self.times_read:
            self._key, self._earliest_ns, self._latest_ns = key, time_ns, time_ns
        elif time_ns > self._latest_ns:
            if time_ns - self._earliest_ns > _MAX_SPAN_NS:
                raise self._far_from_the_rest(key, fields.get(key), time_ns)
            self._latest_ns = time_ns
        elif time_ns < self._earliest_ns:
            if self._latest_ns - time_ns > _MAX_SPAN_NS:
                raise self._far_from_the_rest(key, fields.get(key), time_ns)
            self._earliest_ns = time_ns
        self.times_read += 1
        return time_ns

    def read_end_ns(self, fields: Fields, key: str) -> int:
        """Read a time that the caller holds against its own start, and not against the rest."""
        value = fields.require(key)
        number = as_number(value)
        if number is None:
            unit, time_ns = ISO, _date_ns(key, value)
        else:
            unit = self._unit_of(number)
            time_ns = _to_ns(number, unit)
            self.has_fractions |= time_ns % NS_PER_UNIT[unit] != 0
        if self.unit not in (None, unit):
            raise BadRecordError(f"{key} is {show(value)}, but the trace mixes numbers and dates")
        guessed = unit not in (ISO, self._given_unit, self._default_unit)
        if abs(time_ns) >= MAX_TIME_NS or (guessed and not _is_recent(time_ns)):
            raise BadRecordError(
                f"{key} is {show(value)}, which is out of range for a time in {unit}",
                "Fix the line, or give the unit with --time-unit",
            )
        self.unit, self.guessed = unit, guessed
        return time_ns

    def _far_from_the_rest(self, key: str, value: object, time_ns: int) -> Exception:
        """Only a lone stray may be skipped. Where the others may be wrong, none is."""
        cause = f"{key} is {show(value)}, which makes the requests span more than ten years"
        is_stray = self.span_ns > 0 if _is_recent(time_ns) else _is_recent(self._earliest_ns)
        if is_stray:
            return BadRecordError(cause)
        return AmbiguityError(
            f"{cause}. Check --time-unit, and that the times before it count from the same origin."
        )

    def _unit_of(self, number: int | Decimal) -> str:
        if self.unit is not None and self.unit != ISO:
            if not self.is_settled and not self._given_unit and _epoch_unit(number):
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
    if number is None or number < 0 or _to_ns(number, unit) > _MAX_SPAN_NS:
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
    return round(EXACT.multiply(number, NS_PER_UNIT[unit]))


def _epoch_unit(number: int | Decimal) -> str | None:
    return next((unit for unit in NS_PER_UNIT if _is_recent(_to_ns(number, unit))), None)


def _is_recent(time_ns: int) -> bool:
    return EARLIEST_EPOCH_NS <= time_ns < _LATEST_EPOCH_NS


def _date_ns(key: str, value: object) -> int:
    readings = {*date_readings_ns(value).values()} if isinstance(value, str) else set()
    if not readings:
        raise BadRecordError(f"{key} is {show(value)}, not a number or {DATE_RULE}")
    if len(readings) > 1:
        raise AmbiguityError(
            f"{key} is {show(value)}, which could have the day or the month first. Write it in "
            f"ISO 8601, or read the file as a table with --column time={key}:day-first "
            "or :month-first."
        )
    return readings.pop()
