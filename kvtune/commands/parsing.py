"""The text of options as sizes, lists, pairs and documents."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from kvtune.errors import InputError, unknown_name
from kvtune.records.choices import RouterName
from kvtune.records.common import Document
from kvtune.records.stored import Stored, read_stored

Value = TypeVar("Value")

_THOUSANDS = re.compile(r"(^|,)\d{1,3},\d{3}")


def parsed(flag: str, text: str, parse: Callable[[str], Value]) -> Value:
    """Parse an option's value, and name the option if that fails."""
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def parsed_if_given(flag: str, text: str | None, parse: Callable[[str], Value]) -> Value | None:
    return None if text is None else parsed(flag, text, parse)


def parsed_list(flag: str, texts: Sequence[str], parse: Callable[[str], Value]) -> list[Value]:
    """Parse an option that may be repeated, and whose values may be joined by commas."""
    for text in texts:
        if _THOUSANDS.search(text):
            raise InputError(f"{flag} {text}: commas separate values. Write 4000, not 4,000.")
    return [parsed(flag, part.strip(), parse) for text in texts for part in text.split(",")]


def parsed_pairs(flag: str, texts: Sequence[str], kind: str, example: str) -> dict[str, str]:
    """Parse a repeated NAME=VALUE option, whose names are of one `kind` and in any case."""
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not value or name.lower() in pairs:
            raise InputError(f"{flag} {text}: give each {kind} once, like {flag} {example}.")
        pairs[name.lower()] = value
    return pairs


def parsed_document(flag: str, given: str | Document, type: type[Stored]) -> Stored:
    """Read a file. A result from Python is converted as its file would be, and so is copied."""
    if isinstance(given, str):
        return read_stored(given, type, flag)
    try:
        return msgspec.convert(msgspec.to_builtins(given), type)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{flag}: {error}. Give what `recommend` returns.") from None


def parse_router(name: str) -> RouterName:
    if name.lower() not in list(RouterName):
        raise unknown_name("router", name, list(RouterName))
    return RouterName(name.lower())
