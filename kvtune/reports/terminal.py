"""Draws a page on a terminal, within 80 columns."""

import re
from collections.abc import Sequence
from typing import TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from kvtune.records.common import Notice
from kvtune.reports.notes import closing_line
from kvtune.reports.page import (
    LONGEST_POLICY,
    MOST_COLUMNS,
    Bullets,
    Chart,
    Command,
    Page,
    Part,
    Table,
)
from kvtune.reports.plain_text import visible
from kvtune.reports.text_chart import draw_chart


def plain(text: str, style: str = "") -> Text:
    """Text that can neither be read as markup nor steer the terminal."""
    return Text(visible(text), style)


def render_page(
    page: Page, stream: TextIO, warnings: Sequence[Notice] = (), details: bool = False
) -> str:
    """Return the text for `stream`, in the width, colours and characters that it can show."""
    console = Console(file=stream, highlight=False)
    console.width = min(console.width, MOST_COLUMNS)
    with console.capture() as drawn:
        console.print(plain(page.answer, "bold"))
        if page.subject:
            console.print(plain(page.subject))
        for section in (*page.sections, *(page.details if details else ())):
            console.print()
            if section.title:
                console.print(plain(section.title, "bold cyan"))
            for before, part in zip([None, *section.parts], section.parts, strict=False):
                if isinstance(before, Table) and isinstance(part, Table):
                    console.print()
                console.print(_draw(part, console), soft_wrap=isinstance(part, Command))
        if not details and (closing := closing_line(warnings, page)):
            console.print()
            console.print(plain(closing, "dim"))
    return "".join(line.rstrip() + "\n" for line in drawn.get().splitlines())


def _draw(part: Part, console: Console) -> RenderableType:
    match part:
        case Table():
            return _table(part, console.width)
        case Bullets():
            grid = RichTable.grid(padding=(0, 1))
            grid.add_column()
            grid.add_column(overflow="fold")
            for item in part.items:
                grid.add_row("-", plain(item))
            return grid
        case Chart():
            return draw_chart(part, console.width, console.options.ascii_only)
        case Command():
            return Text("\n").join(plain(line, "green") for line in part.lines)
        case _:
            return plain(part)


def _table(table: Table, columns: int) -> RichTable:
    widths = [
        max(map(len, cells))
        for cells in zip(*filter(None, (table.header, *table.rows)), strict=True)
    ]
    is_cramped = sum(widths) + 2 * (len(widths) - 1) > columns
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    drawn.show_header = bool(table.header)
    for column, is_figure in enumerate(table.is_figure):
        title = plain(table.header[column] if table.header else "")
        drawn.add_column(title, justify="right" if is_figure else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_cell if is_cramped else plain, row))
    return drawn


def _cell(text: str) -> Text:
    """A long policy gets a line for each parameter, since a value cut in two reads as another."""
    if len(text) <= LONGEST_POLICY or " " in text.partition(":")[0]:
        return plain(text)
    return Text("\n  :").join(map(plain, re.split(r":(?=\S)", text)))
