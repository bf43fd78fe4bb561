"""The charts of `validate`."""

from kvtune.records.validation import ServerRun, Validation
from kvtune.reports.html.charts.canvas import BLUE, GREY, RATIO_AXIS, Plot, add_bars, rows_canvas
from kvtune.reports.pages.phrases import percent, time_of
from kvtune.reports.pages.server_validation import ARM_TITLES, hit_ratios
from kvtune.reports.pages.validation import is_counted


def validation_charts(result: Validation) -> list[Plot]:
    if run := result.server:
        return [_server_hits(result, run), _server_ttft(run)] if run.answered_requests else []
    return [_hits(result)] if result.failed_checks else [_times(result), _hits(result)]


def _times(result: Validation) -> Plot:
    found = "Counted" if is_counted(result) else "Measured"
    figure = rows_canvas([arm.name for arm in result.arms], {"ticksuffix": " s"}, bars_per_row=2)
    for name, fill, times_s in (
        ("Predicted", GREY, [arm.predicted_time_s for arm in result.arms]),
        (found, BLUE, [arm.measured_time_s for arm in result.arms]),
    ):
        add_bars(figure, name, [(time_s, time_of(time_s)) for time_s in times_s], fill)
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


def _server_hits(result: Validation, run: ServerRun) -> Plot:
    simulated = hit_ratios(result, run)
    figure = rows_canvas(["Server", *(ARM_TITLES[name] for name in simulated)], RATIO_AXIS)
    figure.update_layout(barmode="overlay")
    for name, fill, ratios in (
        ("Measured", BLUE, [run.token_hit_ratio]),
        ("Simulated", GREY, [None, *simulated.values()]),
    ):
        add_bars(figure, name, [(ratio, percent(ratio)) for ratio in ratios], fill)
    return Plot("Input tokens hit", "Of the requests that the server answered.", figure)


def _server_ttft(run: ServerRun) -> Plot:
    figure = rows_canvas(["p50", "p90", "p99"], {"ticksuffix": " s"}, bars_per_row=2)
    for name, fill, found in (("Measured", BLUE, run.measured), ("Simulated", GREY, run.predicted)):
        if found:
            times_s = (found.ttft_p50_s, found.ttft_p90_s, found.ttft_p99_s)
            add_bars(figure, name, [(time_s, time_of(time_s)) for time_s in times_s], fill)
    return Plot("Time to first token", "As the client sees it, with queueing.", figure)
