"""The values of one record, however they were spelled."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from kvtune.traces.limits import MAX_REQUEST_BLOCKS, MAX_REQUEST_TOKENS

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\s-]+")
_NUMBER = re.compile(r"[+-]?(?:\d{1,60}\.?\d{0,60}|\.\d{1,60})(?:[eE][+-]?\d{1,3})?", re.ASCII)
_LARGEST_NUMBER = 10**40
_SHOWN_CHARACTERS = 40


class BadRecordError(Exception):
    """A fault in one record. The reader adds its place, or skips it on request."""

    def __init__(self, cause: str, remedy: str = "Fix the line") -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


class AmbiguityError(Exception):
    """A value with several readings. It is never skipped: its message names the option to pass."""


class Fields:
    """A record whose keys are in snake case: `hashIds` and `Hash Ids` are `hash_ids`.

    Null, empty text and NaN, which pandas writes for a gap, all count as absent.
    """

    __slots__ = ("_values",)

    def __init__(self, record: object, what: str) -> None:
        if not isinstance(record, dict):
            raise BadRecordError(f"{what} is {show(record)}, not a JSON object")
        self._values: dict[str, Any] = {
            snake_case(key): (
                None if value == "" or (type(value) is Decimal and value.is_nan()) else value
            )
            for key, value in record.items()
        }
        if len(self._values) < len(record):
            last_of = {snake_case(key): value for key, value in record.items()}
            for key, value in record.items():
                if (last := last_of[snake_case(key)]) is not value and last != value:
                    raise BadRecordError(f"{show(key)} is given twice, with different values")

    def __contains__(self, key: str) -> bool:
        return self._values.get(key) is not None

    def names(self) -> list[str]:
        return list(self._values)

    def as_dict(self) -> dict[str, Any]:
        return dict(self._values)

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def require(self, key: str) -> Any:
        value = self._values.get(key)
        if value is None:
            raise BadRecordError(f"{key} is missing")
        return value

    def count(self, key: str, lowest: int = 0, highest: int = MAX_REQUEST_TOKENS) -> int:
        value = self.require(key)
        if type(value) is int and lowest <= value <= highest:
            return value
        number = as_number(value)
        if number is None or not lowest <= number <= highest or number != int(number):
            raise BadRecordError(
                f"{key} is {show(value)}, not a whole number from {lowest} to {highest:,}"
            )
        return int(number)

    def array(self, key: str) -> list[Any]:
        value = self.require(key)
        if not isinstance(value, list):
            raise BadRecordError(f"{key} is {show(value)}, not a list")
        check_list_length(key, len(value))
        return value

    def label(self, key: str) -> str | None:
        """Return an optional name or id as text, so that 7, 7.0 and "7" are one."""
        value = self.get(key)
        if value is None:
            return None
        if isinstance(value, str):
            return value.strip() or None
        if isinstance(value, bool | list | dict):
            raise BadRecordError(f"{key} is {show(value)}, not a name or a number")
        number = as_number(value)
        return str(int(number) if number is not None and number == int(number) else value)

    def flag(self, key: str) -> bool:
        value = self.get(key)
        word = str(value).strip().lower()
        if value is None or word in ("false", "no", "0"):
            return False
        if word in ("true", "yes", "1"):
            return True
        raise BadRecordError(f"{key} is {show(value)}, not true or false")


def check_list_length(key: str, length: int) -> None:
    if length > MAX_REQUEST_BLOCKS:
        raise BadRecordError(
            f"{key} has {length:,} entries, above the limit of {MAX_REQUEST_BLOCKS:,}"
        )


def as_number(value: object) -> int | Decimal | None:
    """Return the exact value of a number, quoted or not; None for all else, or an absurd size."""
    if type(value) is int:
        return value if abs(value) < _LARGEST_NUMBER else None
    if isinstance(value, str) and _NUMBER.fullmatch(value.strip()):
        value = Decimal(value)
    if not isinstance(value, Decimal) or value.is_nan():
        return None
    return value if -_LARGEST_NUMBER < value < _LARGEST_NUMBER else None


def plain(name: str) -> str:
    """Spell a name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def show(value: object) -> str:
    """Quote a value from a file: briefly, and with control characters escaped."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = str(value)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "..."
    return repr(text) if isinstance(value, str) else text


@lru_cache(maxsize=1024)
def snake_case(key: str) -> str:
    return _WORD_BREAK.sub("_", key.strip()).lower()
