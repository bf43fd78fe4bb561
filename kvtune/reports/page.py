"""A report as content: an answer, then sections of sentences, tables and charts.

All strings are plain text. Each output escapes them in its own way.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

MOST_COLUMNS = 80
LONGEST_POLICY = 20  # on one line, in a table that is short of room


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns are words and the rest are figures.

    A table without a header is all words, and its last column may hold a sentence.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, str]], text_columns: int = 1) -> "Table":
        """From rows that name their columns."""
        return cls(list(rows[0]), [list(row.values()) for row in rows], text_columns)

    @property
    def is_figure(self) -> list[bool]:
        """For each column."""
        if not self.header:
            return [False] * max(map(len, self.rows), default=0)
        return [column >= self.text_columns for column in range(len(self.header))]


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Chart:
    """One curve. Each y holds until the next x."""

    x: Sequence[float]
    y: Sequence[float]
    format_x: Callable[[float], str]
    format_y: Callable[[float], str]
    log_x: bool = False


@dataclass(frozen=True)
class Command:
    """Shell text to paste, which must get no line breaks of our own."""

    lines: Sequence[str]


Part = str | Table | Bullets | Chart | Command


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Page:
    """All but `details` fits a screen. `stated` has the codes of warnings that it gives itself."""

    answer: str
    sections: Sequence[Section]
    details: Sequence[Section] = ()
    subject: str = ""  # what was asked about: the model, the hardware and the trace
    stated: Collection[str] = ()
