"""Sizes, durations and rates, as users type them and as reports show them."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from kvtune.errors import InputError

GB = 10**9
GIB = 2**30
SECONDS_PER_DAY = 86_400

_DECIMAL = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "p": 10**15}
_BINARY = {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40, "pi": 2**50}
_SECONDS: dict[str, Fraction | int] = {
    "ms": Fraction(1, 1000),
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": SECONDS_PER_DAY,
}
_NUMBER = r"(\d[\d_]{0,30}(?<!_)(?:\.\d{1,30})?|\.\d{1,30})"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgtp]i|[kmgtp]?)b|([kmg]?)\s*(token|block)s?)")
_DURATION = re.compile(rf"{_NUMBER}\s*({'|'.join(_SECONDS)})")
_LARGEST_SIZE = 2**56


@dataclass(frozen=True)
class Size:
    """An amount of cache, in the unit that it was given in."""

    amount: int
    unit: Literal["bytes", "tokens", "blocks"]
    text: str

    def to_blocks(self, block_tokens: int, kv_bytes_per_token: int | None) -> int:
        """Return the whole blocks that fit, which must be at least one."""
        if self.unit == "blocks":
            return self.amount
        tokens = self.amount
        if self.unit == "bytes":
            if kv_bytes_per_token is None:
                raise InputError(
                    f"the size {self.text} is in bytes, and bytes per token depend on the model. "
                    "Add --model, or give the size like 2Mtokens or 4000blocks."
                )
            tokens //= kv_bytes_per_token
        if tokens < block_tokens:
            raise InputError(
                f"the size {self.text} holds {tokens:,} tokens, less than one block of this trace "
                f"({block_tokens:,} tokens). Give a larger size."
            )
        return tokens // block_tokens


def parse_size(text: str) -> Size:
    """Read a size such as `48GiB`, `500GB`, `2Mtokens` or `4000blocks`."""
    text = text.strip()
    found = _SIZE.fullmatch(text.lower())
    if not found:
        raise InputError(
            f"{text!r} is not a size with a unit. "
            "Write it like 48GiB, 500GB, 1.5TiB, 2Mtokens or 4000blocks."
        )
    if re.search(r"[KMGTP]i?b$", text):
        raise InputError(f"{text!r} is in bits. Divide by 8 and write bytes, like 40GB or 40GB/s.")
    number, byte_prefix, count_prefix, counted = found.groups()
    scale = (_DECIMAL | _BINARY)[count_prefix if counted else byte_prefix]
    amount = int(Fraction(number.replace("_", "")) * scale)
    if not 0 < amount <= _LARGEST_SIZE:
        raise InputError(f"the size {text} is out of range. Give one above zero and below 64PiB.")
    if not counted:
        return Size(amount, "bytes", text)
    return Size(amount, "tokens" if counted == "token" else "blocks", text)


def parse_duration_s(text: str) -> float:
    """Read a duration such as `500ms`, `60s`, `10m`, `2h` or `1d`."""
    text = text.strip()
    if text == "0":
        return 0.0
    found = _DURATION.fullmatch(text.lower())
    if not found:
        raise InputError(
            f"{text!r} is not a duration with a unit. Write it like 500ms, 60s, 10m, 2h or 1d."
        )
    return float(Fraction(found[1].replace("_", "")) * _SECONDS[found[2]])


def parse_bytes_per_s(text: str) -> float:
    """Read a bandwidth such as `40GB/s`."""
    amount, _, per = text.strip().partition("/")
    found = _SIZE.fullmatch(amount.lower())
    if per.lower() != "s" or not found or found[4]:
        raise InputError(f"{text!r} is not a bandwidth with a unit. Write it like 40GB/s.")
    return float(parse_size(amount).amount)


def format_bytes(amount: float) -> str:
    for prefix, scale in reversed(_BINARY.items()):
        if amount >= scale * 0.9996:  # whole blocks can leave 1 TiB a little short
            return f"{three_digits(amount / scale)} {prefix.capitalize()}B"
    return f"{amount:.0f} B"


def format_count(amount: float) -> str:
    for suffix, scale in (("T", 10**12), ("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if amount >= scale:
            return three_digits(amount / scale) + suffix
    return three_digits(amount)


def format_duration(seconds: float) -> str:
    for unit, scale in (("d", SECONDS_PER_DAY), ("h", 3600), ("min", 60)):
        if seconds >= 2 * scale:
            return f"{three_digits(seconds / scale)} {unit}"
    if 0 < seconds < 1:
        return f"{three_digits(seconds * 1000)} ms"
    return f"{three_digits(seconds)} s"


def three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
