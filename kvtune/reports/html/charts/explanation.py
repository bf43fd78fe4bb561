"""The charts of `explain`."""

from collections.abc import Iterator, Sequence

from kvtune.records.explanation import Breakdown, Cause, Explanation
from kvtune.reports.html.charts.canvas import (
    GREEN,
    GREY,
    RATIO_AXIS,
    Plot,
    add_layer,
    add_series,
    canvas,
    colour,
    rows_canvas,
    time_axis,
)
from kvtune.reports.pages.explanation import CAUSE_WORDS
from kvtune.reports.pages.phrases import percent

_SHARE_AXIS = RATIO_AXIS | {"range": [0, 1]}
_CAPTION = "Simulated, as shares of the input tokens."


def explanation_charts(report: Explanation) -> list[Plot]:
    return [_over_time(report)] + ([_by_tenant(report)] if report.tenants else [])


def _layers(rows: Sequence[Breakdown]) -> Iterator[tuple[str, str, list[float]]]:
    """Hits come first and new tokens last, so that the losses lie between them."""
    yield "Hit", GREEN, [row.hit_tokens / max(row.input_tokens, 1) for row in rows]
    fills = (fill for fill in map(colour, range(len(Cause))) if fill != GREEN)
    for cause in sorted(Cause, key=lambda cause: cause is Cause.NEW):
        fill = GREY if cause is Cause.NEW else next(fills)
        shares = [row.cause_tokens.get(cause, 0) / max(row.input_tokens, 1) for row in rows]
        if any(shares):
            yield CAUSE_WORDS[cause], fill, shares


def _over_time(report: Explanation) -> Plot:
    axis, unit_s = time_axis(report.trace.duration_s)
    figure, windows = canvas(axis, _SHARE_AXIS), [*report.timeline, report.timeline[-1]]
    times = [
        time_s / unit_s
        for time_s in (*(w.start_s for w in report.timeline), report.trace.duration_s)
    ]
    for name, fill, shares in _layers(windows):
        points = [(x, y, percent(y)) for x, y in zip(times, shares, strict=True)]
        add_series(figure, name, points, stackgroup="input", line={"color": fill, "shape": "hv"})
    caption = _CAPTION
    if report.served:
        ratios = (window.served_hit_ratio for window in windows)
        served = [(x, y, percent(y)) for x, y in zip(times, ratios, strict=True)]
        add_series(
            figure, "Served", served, line={"color": colour(4), "shape": "hv", "dash": "dash"}
        )
        caption += " The dashed line is what the log says was hit."
    return Plot("Hits and causes over time", caption, figure, is_wide=True)


def _by_tenant(report: Explanation) -> Plot:
    names = ["(others)" if each.tenant is None else each.tenant for each in report.tenants]
    figure = rows_canvas(names, _SHARE_AXIS)
    for name, fill, shares in _layers(report.tenants):
        add_layer(figure, name, [(each, percent(each)) for each in shares], fill)
    return Plot("Hits and causes by tenant", _CAPTION, figure, is_wide=True)
