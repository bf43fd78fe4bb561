"""Which column holds which field of a request: by --column, or by its usual names."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from kvtune.errors import InputError, unknown_name
from kvtune.traces.formats.base.salts import SPELLINGS
from kvtune.traces.formats.tables.notation import DECIMAL_MARKS
from kvtune.traces.formats.tables.table import Table
from kvtune.traces.io.dates import DATE_ORDERS
from kvtune.traces.io.fields import plain, show
from kvtune.traces.io.times import NS_PER_UNIT

REQUIRED = ("time", "input_tokens", "output_tokens")

_USUAL_NAMES = {
    "time": "time timestamp ts arrival arrival_time arrived_at start_time started_at created "
    "created_at created_time datetime",
    "input_tokens": "input_tokens input_length prompt_tokens prompt_length context_tokens "
    "request_tokens usage.prompt_tokens",
    "output_tokens": "output_tokens output_length completion_tokens generated_tokens "
    "response_tokens usage.completion_tokens",
    "block_ids": "block_ids hash_ids block_hashes",
    "model": "model model_name model_id",
    "conversation": "conversation conversation_id session_id session",
    "tenant": "tenant tenant_id",
    "type": "type request_type log_type",
    "duration": "duration latency elapsed elapsed_time",
    "block_size": "block_size",
    **{field: " ".join(names) for field, names in SPELLINGS.items()},
    "synthetic": "synthetic",
}
_FIELDS = [field for field in _USUAL_NAMES if field not in ("block_size", "synthetic")]
_UNIT_OF_WORD = {unit: unit for unit in NS_PER_UNIT} | {
    "sec": "s",
    "secs": "s",
    "seconds": "s",
    "millis": "ms",
    "milliseconds": "ms",
    "micros": "us",
    "microseconds": "us",
    "nanos": "ns",
    "nanoseconds": "ns",
}
_HINTS = (*NS_PER_UNIT, *DECIMAL_MARKS, *DATE_ORDERS)
_LAST_WORD = re.compile(r"(.+?)(?:[ _(\[]+|(?<=[a-z])(?=[A-Z]))([A-Za-z]+)[)\] ]*")
_LONGEST_NAME = 200
_COLUMNS_SHOWN = 40


class ColumnChoice(NamedTuple):
    """A column's name, and what the user wrote after it to say how it reads."""

    name: str
    hints: tuple[str, ...] = ()

    @property
    def hinted_unit(self) -> str | None:
        return next((hint for hint in self.hints if hint in NS_PER_UNIT), None)


_FIELD_OF = {plain(name): field for field, names in _USUAL_NAMES.items() for name in names.split()}


def usual_field(name: str) -> str | None:
    """Return the field that a column of this name holds. A time's name may end in its unit."""
    stem, unit = split_unit(name)
    if unit and (field := _FIELD_OF.get(plain(stem))) in ("time", "duration"):
        return field
    return _FIELD_OF.get(plain(name))


def split_unit(name: str) -> tuple[str, str | None]:
    """Split `latency_ms`, `latencyMs` or `Latency (ms)` into a stem and a unit."""
    words = _LAST_WORD.fullmatch(name) if len(name) <= _LONGEST_NAME else None
    unit = _UNIT_OF_WORD.get(words[2].lower()) if words else None
    return (words[1], unit) if words and unit else (name, None)


def parse_columns(given: Mapping[str, str]) -> dict[str, ColumnChoice]:
    """Read each NAME or NAME:HINT of --column."""
    columns = {}
    for field, text in given.items():
        if field not in _FIELDS:
            raise unknown_name("--column field", field, _FIELDS)
        parts, hints = text.split(":"), []
        while parts[1:] and parts[-1].lower() in _HINTS:
            hints.append(parts.pop().lower())
        for rivals in (NS_PER_UNIT, DECIMAL_MARKS, DATE_ORDERS):
            if len({*hints} & {*rivals}) > 1:
                raise InputError(f"--column {field}={text}: give one of {', '.join(rivals)}.")
        columns[field] = ColumnChoice(":".join(parts), tuple(hints))
    return columns


def find_columns(
    table: Table, given: Mapping[str, ColumnChoice], file: str
) -> dict[str, ColumnChoice]:
    """Return the column of each field that the table has."""
    found = {
        field: column._replace(name=_given_name(table, field, column.name, file))
        for field, column in given.items()
    }
    taken = {column.name for column in found.values()}
    usual = [(usual_field(name), name) for name in table.columns if name not in taken]
    for field in _USUAL_NAMES:
        names = [name for holds, name in usual if holds == field]
        if field in found or not names:
            continue
        if names[1:] and field != "duration":
            raise InputError(
                f"{file}: {listed(names)} could each be the {field}. "
                f"Choose with --column {field}=NAME, or rename the others."
            )
        if not names[1:]:
            found[field] = ColumnChoice(names[0])
    if missing := [field for field in REQUIRED if field not in found]:
        options = " ".join(f"--column {field}=NAME" for field in missing)
        raise InputError(
            f"{file}: no column is known to hold {', '.join(missing)}. "
            f"Pass {options}, choosing from: {listed(table.columns)}."
        )
    return {field: found[field] for field in _USUAL_NAMES if field in found}


def unknown_column(table: Table, field: str, name: str, file: str) -> InputError:
    hints = f" Only these may follow a colon: {', '.join(_HINTS)}." if ":" in name else ""
    return InputError(
        f"{file}: has no column {show(name)} for --column {field}. "
        f"Choose from: {listed(table.columns)}.{hints}"
    )


def listed(names: list[str]) -> str:
    shown = [repr(name[:_LONGEST_NAME]) for name in names[:_COLUMNS_SHOWN] if name]
    more = len(names) - _COLUMNS_SHOWN
    return (", ".join(shown) or "none") + (f" and {more:,} more" if more > 0 else "")


def _given_name(table: Table, field: str, name: str, file: str) -> str:
    matches = [column for column in table.columns if column == name]
    matches = matches or [column for column in table.columns if plain(column) == plain(name)]
    if matches[1:]:
        raise InputError(
            f"{file}: {len(matches):,} columns are named {show(name)}. Rename all but one."
        )
    if not matches and (table.lists_every_column or field in REQUIRED):
        raise unknown_column(table, field, name, file)
    return matches[0] if matches else name
