"""The charts of `replay`."""

from collections.abc import Callable, Mapping

import plotly.graph_objects as go

from kvtune.records.replay import Replay, ReplayResult
from kvtune.reports.html.charts.canvas import (
    BLUE,
    GREY,
    RATIO_AXIS,
    Axis,
    Plot,
    add_bars,
    add_series,
    canvas,
    colour,
    rows_canvas,
)
from kvtune.reports.html.charts.capacity import Measure, SizeScale, measures_of
from kvtune.reports.pages.phrases import percent
from kvtune.reports.pages.replay import is_oracle

_CAPTION = "Simulated. An oracle knows the future, so no engine can run it."
_LEGEND_LINE_PX = 10

# By policy, then by capacity in blocks.
Values = Mapping[str, Mapping[int, float]]


def replay_charts(replay: Replay) -> list[Plot]:
    plots, leads = [], []
    for measure in measures_of(replay):
        ratios = _ratios(replay, measure)
        plots.append(_plot(measure.title, replay, ratios, RATIO_AXIS, percent))
        if "lru" in ratios and len(ratios) > 1:
            points = {
                policy: {
                    blocks: 100 * (ratio - ratios["lru"][blocks]) for blocks, ratio in row.items()
                }
                for policy, row in ratios.items()
            }
            title, axis = f"{measure.title}, against LRU", {"ticksuffix": " pt"}
            leads.append(_plot(title, replay, points, axis, "{:+z.1f} pt".format))
    return [*plots, *leads]


def _ratios(replay: Replay, measure: Measure) -> Values:
    ratios: dict[str, dict[int, float]] = {}
    for result in replay.results:
        ratios.setdefault(_name(result), {})[result.capacity_blocks] = measure.of(result)
    return ratios


def _name(result: ReplayResult) -> str:
    return result.policy + (" (oracle)" if is_oracle(result) else "")


def _plot(
    title: str, replay: Replay, values: Values, axis: Axis, show: Callable[[float], str]
) -> Plot:
    scale = SizeScale.of(replay)
    capacities = sorted({result.capacity_blocks for result in replay.results})
    oracles = {_name(result) for result in replay.results if is_oracle(result)}
    caption = _CAPTION if oracles else "Simulated."
    if len(capacities) == 1:
        bars = {policy: row[capacities[0]] for policy, row in values.items()}
        figure = _bars(title, bars, axis, show, oracles)
        return Plot(f"{title}, at {scale.words(capacities[0])}", caption, figure)
    figure = canvas(scale.log_axis(capacities), axis)
    figure.layout.height += _LEGEND_LINE_PX * len(values)
    for index, (policy, row) in enumerate(values.items()):
        points = [(c, row[c], f"{show(row[c])} at {scale.words(c)}") for c in capacities]
        line = {"color": colour(index), "dash": "dash" if policy in oracles else "solid"}
        add_series(
            figure, policy, points, mode="lines+markers", line=line, marker_symbol=index % 20
        )
    return Plot(title, caption, figure)


def _bars(
    name: str,
    bars: Mapping[str, float],
    axis: Axis,
    show: Callable[[float], str],
    oracles: set[str],
) -> go.Figure:
    figure = rows_canvas(list(bars), axis)
    add_bars(figure, name, [(length, show(length)) for length in bars.values()], BLUE)
    figure.update_traces(marker_color=[GREY if policy in oracles else BLUE for policy in bars])
    return figure.update_layout(showlegend=False, height=figure.layout.height - 70)
