"""The charts of `validate`."""

from kvtune.records.validation import Validation
from kvtune.reports.html.charts.canvas import BLUE, GREY, Plot, add_bars, rows_canvas
from kvtune.reports.pages.validation import is_counted
from kvtune.units import format_duration


def validation_charts(result: Validation) -> list[Plot]:
    return [_hits(result)] if result.failed_checks else [_times(result), _hits(result)]


def _times(result: Validation) -> Plot:
    found = "Counted" if is_counted(result) else "Measured"
    figure = rows_canvas([arm.name for arm in result.arms], {"ticksuffix": " s"}, bars_per_row=2)
    for name, fill, times_s in (
        ("Predicted", GREY, [arm.predicted_time_s for arm in result.arms]),
        (found, BLUE, [arm.measured_time_s for arm in result.arms]),
    ):
        add_bars(figure, name, [(time_s, format_duration(time_s)) for time_s in times_s], fill)
    source = (
        "Work was counted and priced, not timed."
        if is_counted(result)
        else f"Timed on {result.device}."
    )
    caption = f"{source} Loading plus prefill on the window, scaled to the whole replica."
    return Plot(f"Prefill time, predicted against {found.lower()}", caption, figure)


def _hits(result: Validation) -> Plot:
    rows = [(arm.name, tier) for arm in result.arms for tier in arm.tiers]
    figure = rows_canvas([f"{arm}, {tier.tier.upper()}" for arm, tier in rows], {}, bars_per_row=2)
    for name, fill, hit_tokens in (
        ("Simulator", GREY, [tier.simulated_hit_tokens for _, tier in rows]),
        ("Real pool", BLUE, [tier.measured_hit_tokens for _, tier in rows]),
    ):
        add_bars(figure, name, [(tokens, f"{tokens:,}") for tokens in hit_tokens], fill)
    return Plot("Tokens hit, by tier", "The two bars of each pair should be equal.", figure)
