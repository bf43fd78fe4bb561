"""The options of every command that reads a trace."""

from collections.abc import Mapping
from dataclasses import dataclass

from kvtune.errors import InputError, unknown_name
from kvtune.records.choices import IdScope, SessionRows
from kvtune.records.common import Notice
from kvtune.traces.formats import FORMATS
from kvtune.traces.io.times import NS_PER_UNIT
from kvtune.traces.limits import MAX_SPAN_S

DEFAULT_SESSION_GAP_S = 30.0

FLAGS = {
    "format": "--format",
    "block_tokens": "--block-size",
    "time_unit": "--time-unit",
    "session_gap_s": "--session-gap",
    "skip_bad_lines": "--skip-bad-lines",
    "id_scope": "--id-scope",
    "session_rows": "--session-rows",
    "tokenizer": "--tokenizer",
    "columns": "--column",
}


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a trace. None leaves it to the file, or to its format."""

    format: str | None = None
    block_tokens: int | None = None
    time_unit: str | None = None
    session_gap_s: float | None = None
    skip_bad_lines: bool = False
    id_scope: IdScope | None = None
    session_rows: SessionRows | None = None
    tokenizer: str | None = None  # a Hugging Face id or a path
    columns: Mapping[str, str] | None = None  # a table's column for each field
    keeps_content: bool = False

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise unknown_name("trace format", self.format, FORMATS)
        if self.time_unit is not None and self.time_unit not in NS_PER_UNIT:
            raise unknown_name("time unit", self.time_unit, NS_PER_UNIT)
        if self.session_gap_s is not None and not 0 <= self.session_gap_s <= MAX_SPAN_S:
            raise InputError(
                f"--session-gap {self.session_gap_s:g}s is out of range. "
                "Give the time between the starts of two sessions, like 30s."
            )

    @property
    def session_gap_or_default_s(self) -> float:
        return DEFAULT_SESSION_GAP_S if self.session_gap_s is None else self.session_gap_s


def no_effect_notice(flag: str) -> Notice:
    return Notice("option_without_effect", f"{flag} has no effect on this input.")
