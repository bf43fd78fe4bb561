"""The charts of `analyze`."""

from kvtune.records.analysis import Analysis
from kvtune.reports.html.charts.canvas import Plot, add_series, canvas, colour, time_axis
from kvtune.reports.html.charts.capacity import SizeScale, lru_figure, measures_of
from kvtune.reports.pages.analysis import asked_results
from kvtune.reports.pages.phrases import capacity_of, size_of
from kvtune.units import format_duration


def analysis_charts(analysis: Analysis) -> list[Plot]:
    return [*_by_capacity(analysis), *_working_set(analysis)]


def _by_capacity(analysis: Analysis) -> list[Plot]:
    if analysis.unlimited is None or not analysis.unlimited.hit_blocks:
        return []
    scale, need = SizeScale.of(analysis), analysis.capacity_needed[0]
    marks = {
        capacity_of(result, analysis): result.capacity_blocks for result in asked_results(analysis)
    }
    needed = f"{need.ceiling_ratio:.0%} of hits: {capacity_of(need.for_hits, analysis)}"
    marks[needed] = need.for_hits.capacity_blocks
    # With the table's rows among its points, the line passes through them.
    results = [*analysis.lru_curve, *(each.for_hits for each in analysis.capacity_needed)]
    by_blocks = {result.capacity_blocks: result for result in results}
    curve = [by_blocks[blocks] for blocks in sorted(by_blocks)]
    caption = (
        "Simulated, for one LRU cache. The ceiling is an unlimited cache's result, which not even "
        "Belady's oracle can pass."
    )
    return [
        Plot(f"{m.title}, by capacity", caption, lru_figure(curve, m, scale, marks))
        for m in measures_of(analysis)
    ]


def _working_set(analysis: Analysis) -> list[Plot]:
    peaks = [s.peak_blocks for each in analysis.working_set for s in each.over_time]
    if not any(peaks):
        return []
    scale = SizeScale.of(analysis)
    x_axis, unit_s = time_axis(analysis.trace.duration_s)
    figure = canvas(x_axis, scale.log_axis([peak for peak in peaks if peak], "Size"))
    for index, each in enumerate(analysis.working_set):
        points = [
            (
                s.time_s / unit_s,
                s.peak_blocks,
                f"{size_of(s.peak_blocks, analysis)} at {format_duration(s.time_s)}",
            )
            for s in each.over_time
        ]
        name = f"Last {format_duration(each.window_s)}"
        add_series(figure, name, points, line={"color": colour(index), "shape": "hv"})
    caption = "The distinct blocks used within each window, at their peak in each slice of time."
    return [Plot("Working set over time", caption, figure, is_wide=True)]
