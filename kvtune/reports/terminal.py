"""Draws a page on a terminal, within 80 columns."""

import math
import unicodedata
from bisect import bisect_right
from itertools import pairwise
from typing import TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from kvtune.reports.page import Bullets, Chart, Command, Page, Part, Table

MOST_COLUMNS = 80
_LONGEST_POLICY = 20
_CHART_ROWS = 6
_CHART_TICKS = 5
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = "  ...:::#"


def plain(text: str, style: str = "") -> Text:
    """Text that can neither be read as markup nor steer the terminal."""
    shown = (ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in text)
    return Text("".join(shown), style)


def render_page(page: Page, stream: TextIO) -> str:
    """Return the text for `stream`, in the width, colours and characters that it can show."""
    console = Console(file=stream, highlight=False)
    console.width = min(console.width, MOST_COLUMNS)
    with console.capture() as drawn:
        console.print(plain(page.answer, "bold"))
        for section in page.sections:
            console.print()
            if section.title:
                console.print(plain(section.title, "bold cyan"))
            for before, part in pairwise([None, *section.parts]):
                if isinstance(before, Table) and isinstance(part, Table):
                    console.print()
                console.print(_draw(part, console), soft_wrap=isinstance(part, Command))
    return "".join(line.rstrip() + "\n" for line in drawn.get().splitlines())


def _draw(part: Part, console: Console) -> RenderableType:
    match part:
        case Table():
            return _table(part)
        case Bullets():
            grid = RichTable.grid(padding=(0, 1))
            grid.add_column()
            grid.add_column(overflow="fold")
            for item in part.items:
                grid.add_row("-", plain(item))
            return grid
        case Chart():
            return _chart(part, console)
        case Command():
            return Text("\n").join(plain(line, "green") for line in part.lines)
        case _:
            return plain(part)


def _table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(table.header):
        is_text = column < table.text_columns
        drawn.add_column(plain(title), justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_cell, row))
    return drawn


def _cell(text: str) -> Text:
    """A long policy gets a line for each parameter, since a value cut in two reads as another."""
    if len(text) <= _LONGEST_POLICY or " " in text.partition(":")[0]:
        return plain(text)
    return Text("\n  :").join(map(plain, text.split(":")))


def _chart(chart: Chart, console: Console) -> Text:
    """Fill the area under the curve, in eighths of a row."""
    glyphs = _ASCII_EIGHTHS if console.options.ascii_only else _EIGHTHS
    top = max(chart.y) or 1
    labels = [chart.format_y(top * row / _CHART_ROWS) for row in range(_CHART_ROWS, 0, -1)]
    margin = max(map(len, labels))
    xs = _spread(chart, max(console.width - margin - 4, 2 * _CHART_TICKS))
    ys = [chart.y[max(bisect_right(chart.x, x * (1 + 1e-9)) - 1, 0)] for x in xs]
    eighths = [round(y / top * _CHART_ROWS * 8) for y in ys]
    drawn = Text(no_wrap=True, overflow="crop")
    for row, label in enumerate(labels):
        floor = (_CHART_ROWS - 1 - row) * 8
        drawn.append(f"{label if row % 2 == 0 else '':>{margin}} |")
        drawn.append("".join(glyphs[min(max(y - floor, 0), 8)] for y in eighths) + "\n", "cyan")
    return drawn.append(" " * (margin + 2) + _axis(chart, xs))


def _spread(chart: Chart, columns: int) -> list[float]:
    first, last = chart.x[0], chart.x[-1]
    steps = [column / (columns - 1) for column in range(columns)]
    if chart.log_x:
        return [first * math.pow(last / first, step) for step in steps]
    return [first + (last - first) * step for step in steps]


def _axis(chart: Chart, xs: list[float]) -> str:
    axis = ""
    for tick in range(_CHART_TICKS):
        column = tick * (len(xs) - 1) // (_CHART_TICKS - 1)
        label = chart.format_x(xs[column])
        start = min(max(column - len(label) // 2, 0), len(xs) - len(label))
        if not axis or start > len(axis):
            axis = axis.ljust(start) + label
    return axis
