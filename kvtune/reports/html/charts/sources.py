"""The chart of where input tokens came from."""

from collections.abc import Mapping

from kvtune.reports.html.charts.canvas import GREY, RATIO_AXIS, Plot, add_layer, colour, rows_canvas
from kvtune.reports.pages.phrases import percent


def sources_plot(hit_ratios: Mapping[str, Mapping[str, float]]) -> Plot:
    """For each row, the share of input tokens that each tier served. The rest was computed."""
    rows = hit_ratios.values()
    figure = rows_canvas(list(hit_ratios), RATIO_AXIS | {"range": [0, 1]})
    tiers = dict.fromkeys(tier for row in rows for tier in row)
    layers = [(t, [row.get(t, 0) for row in rows], colour(i)) for i, t in enumerate(tiers)]
    layers.append(("Computed", [1 - sum(row.values()) for row in rows], GREY))
    for name, ratios, fill in layers:
        add_layer(figure, name, [(ratio, percent(ratio)) for ratio in ratios], fill)
    caption = "Simulated, as shares of all input tokens."
    return Plot("Where each input token was served from", caption, figure)
