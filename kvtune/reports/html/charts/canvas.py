"""The figures, axes and marks that charts are made of. All arguments are plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from textwrap import wrap
from typing import Any

import plotly.graph_objects as go

from kvtune.reports.plain_text import visible

# Each is legible on both a light and a dark page.
BLUE, ORANGE, GREEN, PURPLE, GREY = "#3b82d9", "#e08a1e", "#1fa27a", "#9b6fd6", "#8b94a3"
_PALETTE = (BLUE, ORANGE, GREEN, PURPLE, "#dc5a6b", "#2fb3c9", "#a8a22b", "#c76bb0", "#a9744f")
INK = "#10141b"  # for words on a coloured fill

RATIO_AXIS = {"tickformat": ".3~%", "rangemode": "tozero"}

_HEIGHT_PX = 320
_BAR_PX = 26
_TEXT_LINE_PX = 16
_NAME_COLUMNS = 20
_TIME_UNITS_S = (("days", 86_400), ("hours", 3600), ("minutes", 60))

Axis = Mapping[str, Any]


@dataclass(frozen=True)
class Plot:
    """The caption says where the figures come from: simulated, or measured."""

    title: str
    caption: str
    figure: go.Figure
    is_wide: bool = False


def label(*lines: str) -> str:
    """Keep text as text: plotly reads tags and entities in every string."""
    return "<br>".join(escape(visible(line), quote=False) for line in lines)


def colour(index: int) -> str:
    return _PALETTE[index % len(_PALETTE)]


def canvas(x_axis: Axis, y_axis: Axis, height_px: int = _HEIGHT_PX) -> go.Figure:
    legend = {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container"}
    layout = {
        "template": {},  # draw.js supplies one, in the reader's colour scheme
        "height": height_px,
        "margin": {"l": 8, "r": 12, "t": 24, "b": 8},
        "showlegend": True,
        "legend": legend | {"yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "xaxis": dict(x_axis),
        "yaxis": dict(y_axis),
    }
    return go.Figure(layout=layout)


def rows_canvas(names: Sequence[str], x_axis: Axis, bars_per_row: int = 1) -> go.Figure:
    """A row for each name, from the top. Rows go by position, so equal names stay apart."""
    lines = [wrap(name.replace(":", " :"), _NAME_COLUMNS) for name in names]
    row_px = max(bars_per_row * _BAR_PX, max(map(len, lines)) * _TEXT_LINE_PX) + 12
    y_axis = {
        "tickvals": list(range(len(names))),
        "ticktext": [label(*(line.replace(" :", ":") for line in name)) for name in lines],
        "range": [len(names) - 0.5, -0.5],
        "ticklabelstandoff": 6,
        "showgrid": False,
        "zeroline": False,
        "fixedrange": True,
    }
    return canvas(x_axis, y_axis, 130 + row_px * len(names))


def time_axis(duration_s: float) -> tuple[Axis, int]:
    """Return the axis, and the seconds in its unit."""
    fitting = (unit for unit in _TIME_UNITS_S if duration_s >= 3 * unit[1])
    name, unit_s = next(fitting, ("seconds", 1))
    return {"title": {"text": f"Time, in {name}", "standoff": 6}, "zeroline": False}, unit_s


def add_series(
    figure: go.Figure,
    name: str,
    points: Sequence[tuple[float, float | None, str]],
    **style: Any,
) -> None:
    """A point is x, y and what to say when the pointer is on it."""
    figure.add_scatter(
        name=label(name),
        x=[x for x, _, _ in points],
        y=[y for _, y, _ in points],
        hovertext=[label(name, words) for _, _, words in points],
        hoverinfo="text",
        **{"mode": "lines" if len(points) > 1 else "markers"} | style,
    )


def add_bars(
    figure: go.Figure, name: str, bars: Sequence[tuple[float | None, str]], fill: str, **style: Any
) -> None:
    """A bar is its length and its words. There is one for each row."""
    figure.add_bar(
        name=label(name),
        orientation="h",
        x=[length for length, _ in bars],
        y=list(range(len(bars))),
        text=[label(words) for _, words in bars],
        hovertext=[label(name, words) for _, words in bars],
        hoverinfo="text",
        marker={"color": fill, "line": {"width": 0}},
        textangle=0,
        insidetextfont={"color": INK},
        **style,
    )


def add_layer(figure: go.Figure, name: str, bars: Sequence[tuple[float, str]], fill: str) -> None:
    """Bars that stack on the earlier ones. Words that don't fit show only under the pointer."""
    inside = {"textposition": "inside", "insidetextanchor": "middle"}
    add_bars(figure, name, bars, fill, **inside)
    figure.update_layout(barmode="stack", uniformtext={"mode": "hide", "minsize": 11})
