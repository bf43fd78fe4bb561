"""What the three kinds of table have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

from kvtune.traces.io.rows import Rows


class Table(ABC):
    """A file of rows. Opening one consumes none of them."""

    columns: list[str]  # nested ones have dotted names
    row_word = "line"
    title_lines = 0
    unended_line: int | None = None  # the last, if nothing shows that it is whole
    lists_every_column = True
    point_is_decimal = True  # unless the cells show otherwise

    @abstractmethod
    def rows(self, column_of: Mapping[str, str]) -> Iterator[Rows]:
        """Yield the rows in batches, with a column for each field."""

    def unit_of(self, column: str) -> str | None:
        """Return the unit of time that a column's type states."""
        return None
