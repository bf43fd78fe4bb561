"""The chart of where input tokens came from."""

from collections.abc import Mapping, Sequence

from kvtune.reports.html.charts.canvas import GREY, RATIO_AXIS, Plot, add_layer, colour, rows_canvas
from kvtune.reports.pages.phrases import percent


def sources_plot(rows: Sequence[tuple[str, float, Mapping[str, int]]]) -> Plot:
    """A row is a name, its hit ratio, and the tokens hit in each tier. The rest was computed.

    Token totals may be one replica's, so they only split the ratio.
    """
    names = [f"{name}, {percent(hit_ratio)} hit" for name, hit_ratio, _ in rows]
    figure = rows_canvas(names, RATIO_AXIS | {"range": [0, 1]})
    layers = []
    for level, tier in enumerate(dict.fromkeys(tier for *_, hits in rows for tier in hits)):
        shares = [ratio * hits.get(tier, 0) / (sum(hits.values()) or 1) for _, ratio, hits in rows]
        layers.append((tier, shares, colour(level)))
    layers.append(("Computed", [1 - hit_ratio for _, hit_ratio, _ in rows], GREY))
    for name, ratios, fill in layers:
        add_layer(figure, name, [(ratio, percent(ratio)) for ratio in ratios], fill)
    caption = "Simulated, as shares of the input tokens that were served."
    return Plot("Where each input token was served from", caption, figure)
