"""The charts of `replay`."""

from collections.abc import Callable, Mapping, Sequence

from kvtune.records.replay import Replay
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
from kvtune.reports.html.charts.capacity import SizeScale, measures_of
from kvtune.reports.pages.phrases import percent
from kvtune.reports.pages.replay import LRU, is_oracle, points, size_in, sweep_of

_CAPTION = "Simulated. An oracle knows the future, so no engine can run it."
_LEGEND_LINE_PX = 10
_POINTS_AXIS = {"ticksuffix": " pt"}


def replay_charts(replay: Replay) -> list[Plot]:
    plots, leads, sweep = [], [], sweep_of(replay)
    for measure in measures_of(replay):
        ratios = {name: [measure.of(results[name]) for results in sweep] for name in sweep[0]}
        plots.append(_plot(measure.title, replay, ratios, RATIO_AXIS, percent))
        if LRU in ratios and len(ratios) > 1:
            gaps = {
                name: [100 * (ratio - lru) for ratio, lru in zip(row, ratios[LRU], strict=True)]
                for name, row in ratios.items()
            }
            leads.append(_plot(f"{measure.title}, against LRU", replay, gaps, _POINTS_AXIS, points))
    return [*plots, *leads]


def _plot(
    title: str,
    replay: Replay,
    values: Mapping[str, Sequence[float]],
    axis: Axis,
    show: Callable[[float], str],
) -> Plot:
    """Each policy has a value for each capacity."""
    sweep = sweep_of(replay)
    sizes = [size_in(results, replay) for results in sweep]
    oracles = {name for name, result in sweep[0].items() if is_oracle(result)}
    caption = _CAPTION if oracles else "Simulated."
    if len(sweep) == 1:
        figure = rows_canvas(list(values), axis)
        add_bars(figure, title, [(value, show(value)) for (value,) in values.values()], BLUE)
        figure.update_traces(marker_color=[GREY if name in oracles else BLUE for name in values])
        figure.update_layout(showlegend=False, height=figure.layout.height - 70)
        return Plot(f"{title}, at {sizes[0]}", caption, figure)
    capacities = sorted({result.capacity_blocks for result in replay.results})
    figure = canvas(SizeScale.of(replay).log_axis(capacities), axis)
    figure.layout.height += _LEGEND_LINE_PX * len(values)
    for index, (name, row) in enumerate(values.items()):
        marks = [
            (blocks, value, f"{show(value)} at {size}")
            for blocks, value, size in zip(capacities, row, sizes, strict=True)
        ]
        line = {"color": colour(index), "dash": "dash" if name in oracles else "solid"}
        add_series(figure, name, marks, mode="lines+markers", line=line, marker_symbol=index % 20)
    return Plot(title, caption, figure)
