"""The charts of `size`."""

from kvtune.records.fleet_size import Candidate, FleetSize
from kvtune.reports.html.charts.canvas import BLUE, GREEN, GREY, ORANGE, Plot, add_series, canvas
from kvtune.reports.html.charts.sources import sources_plot
from kvtune.reports.pages.fleet_size import described, expense, frontier, worst
from kvtune.units import format_duration

_MOST_RATIO = 20  # of the goal: an overloaded fleet would squeeze the others together


def fleet_size_charts(report: FleetSize) -> list[Plot]:
    plots = [_cost_against_latency(report)]
    if report.best and (hit_ratio := report.best.token_hit_ratio) is not None:
        hits = {tier.tier.upper(): tier.hit_tokens for tier in report.tiers}
        plots.append(sources_plot([("The pick", hit_ratio, hits)]))
    return plots


def _cost_against_latency(report: FleetSize) -> Plot:
    nearest = frontier(report)[-1]
    goal = worst(report.best or nearest)
    place = [each.name for each in nearest.goals].index(goal.name)
    most_s = _MOST_RATIO * max(goal.limit_s, goal.value_s or 0)

    def points(fleets: list[Candidate]) -> list[tuple[float, float | None, str]]:
        values = ((fleet, fleet.goals[place].value_s) for fleet in fleets)
        return [
            (expense(fleet), value_s, f"{format_duration(value_s)}: {described(fleet)}")
            for fleet, value_s in values
            if value_s and value_s <= most_s
        ]

    unit = "GPUs" if nearest.cost_per_month is None else "Cost a month"
    figure = canvas(
        {"title": {"text": unit, "standoff": 6}},
        {
            "type": "log",
            "minorloglabels": "complete",
            "title": {"text": f"{goal.words}, in seconds", "standoff": 6},
        },
    )
    groups = (
        ("Misses", [c for c in report.candidates if not c.meets_slo], GREY, 7),
        ("Meets", [c for c in report.candidates if c.meets_slo], BLUE, 7),
        ("The pick", [report.best] if report.best else [], GREEN, 14),
    )
    for name, fleets, fill, size_px in groups:
        if marks := points(fleets):
            add_series(figure, name, marks, mode="markers", marker={"color": fill, "size": size_px})
    ends = [x for x, _, _ in points(report.candidates)] or [expense(nearest)]
    limit = [(x, goal.limit_s, format_duration(goal.limit_s)) for x in (min(ends), max(ends))]
    add_series(figure, "The goal", limit, line={"color": ORANGE, "dash": "dash", "width": 1.5})
    caption = (
        "Simulated. Each point is a fleet that the search tried; far slower ones are left out."
    )
    return Plot("What latency costs", caption, figure)
