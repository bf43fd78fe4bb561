"""The charts of `simulate`."""

from kvtune.records.media import OWN_MEDIA, Medium
from kvtune.records.simulation import Levels, RouterResult, SimulationReport
from kvtune.reports.html.charts.canvas import (
    BLUE,
    ORANGE,
    RATIO_AXIS,
    Plot,
    add_series,
    canvas,
    colour,
    time_axis,
)
from kvtune.reports.html.charts.sources import sources_plot
from kvtune.reports.pages.phrases import percent
from kvtune.units import format_duration


def simulation_charts(report: SimulationReport) -> list[Plot]:
    plots = [*(_memory(report, result) for result in report.results), _queue(report)]
    sources = [
        (str(r.router), r.token_hit_ratio, _hit_tokens(r))
        for r in report.results
        if r.token_hit_ratio is not None
    ]
    return [*plots, sources_plot(sources)] if sources else plots


def _steps(result: RouterResult) -> list[tuple[float, Levels]]:
    """Each entry holds until the next, and the last until the run's end."""
    starts = [(levels.time_s, levels) for levels in result.timeline]
    return [*starts, (result.duration_s, result.timeline[-1])]


def _memory(report: SimulationReport, result: RouterResult) -> Plot:
    hbm_tokens = report.settings["mean_hbm_tokens"]
    x_axis, unit_s = time_axis(result.duration_s)
    figure = canvas(x_axis, RATIO_AXIS | {"range": [0, 1]})
    for name, key, fill in (("Pinned", "pinned_tokens", ORANGE), ("Cached", "cached_tokens", BLUE)):
        shares = [(time_s, getattr(levels, key) / hbm_tokens) for time_s, levels in _steps(result)]
        points = [(t / unit_s, s, f"{percent(s)} at {format_duration(t)}") for t, s in shares]
        add_series(
            figure,
            name,
            points,
            stackgroup="memory",
            line={"color": fill, "shape": "hv", "width": 1},
        )
    routing = f", with {result.router} routing" if len(report.results) > 1 else ""
    caption = "Simulated, as a mean per replica. Running requests hold the pinned part."
    return Plot(f"{Medium.HBM.upper()} over time{routing}", caption, figure)


def _queue(report: SimulationReport) -> Plot:
    x_axis, unit_s = time_axis(max(result.duration_s for result in report.results))
    figure = canvas(x_axis, {"rangemode": "tozero", "title": {"text": "Requests", "standoff": 6}})
    for index, result in enumerate(report.results):
        for state, dash in (("waiting", "solid"), ("running", "dot")):
            counts = [(t, getattr(levels, f"{state}_requests")) for t, levels in _steps(result)]
            points = [(t / unit_s, n, f"{n:,.1f} at {format_duration(t)}") for t, n in counts]
            name = f"{result.router}, {state}" if len(report.results) > 1 else state.capitalize()
            line = {"color": colour(index), "dash": dash, "shape": "hv", "width": 1.5}
            add_series(figure, name, points, line=line)
    return Plot("The queue over time", "Simulated, as a mean per replica.", figure)


def _hit_tokens(result: RouterResult) -> dict[str, int]:
    top, *lower = (medium.upper() for medium in OWN_MEDIA)
    own_tokens = result.loaded_tokens - result.shared_hit_tokens
    loaded = {" or ".join(lower): own_tokens, Medium.SHARED.upper(): result.shared_hit_tokens}
    return {top: result.hit_tokens - result.loaded_tokens} | {k: n for k, n in loaded.items() if n}
