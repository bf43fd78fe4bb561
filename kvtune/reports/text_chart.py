"""Draws a curve with characters."""

import math
from bisect import bisect_right

from rich.text import Text

from kvtune.reports.page import Chart

_CHART_ROWS = 6
_CHART_TICKS = 5
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_ASCII_EIGHTHS = "  ...:::#"


def draw_chart(chart: Chart, columns: int, ascii_only: bool = False) -> Text:
    """Fill the area under the curve, in eighths of a row."""
    glyphs = _ASCII_EIGHTHS if ascii_only else _EIGHTHS
    top = max(chart.y) or 1
    labels = [chart.format_y(top * row / _CHART_ROWS) for row in range(_CHART_ROWS, 0, -1)]
    margin = max(map(len, labels))
    xs = _spread(chart, max(columns - margin - 4, 2 * _CHART_TICKS))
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
