"""The charts of `recommend`."""

from kvtune.cache.plan import Plan, TierSpec
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement
from kvtune.records.recommendation import PlanResult, Recommendation
from kvtune.reports.html.charts.canvas import (
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    Plot,
    add_layer,
    add_series,
    colour,
    rows_canvas,
    time_axis,
)
from kvtune.reports.html.charts.capacity import (
    COMPUTE_SAVED,
    TOKENS_HIT,
    Measure,
    SizeScale,
    lru_figure,
)
from kvtune.reports.html.charts.sources import sources_plot
from kvtune.reports.pages.phrases import percent
from kvtune.units import format_bytes, format_duration

# The open ones are larger, so that equal results don't hide each other.
_MARKERS = {
    "Default": {"symbol": "circle-open", "size": 13, "color": ORANGE, "line": {"width": 2}},
    "Running": {"symbol": "square-open", "size": 14, "color": colour(4), "line": {"width": 2}},
    "Recommended": {"symbol": "circle", "size": 9, "color": GREEN},
    "Belady": {"symbol": "diamond-open", "size": 14, "color": PURPLE, "line": {"width": 2}},
}
_CAPTIONS = {
    TOKENS_HIT: "Simulated. The line is one plain LRU cache with no memory pinned, and the "
    "ceiling is an unlimited cache.",
    COMPUTE_SAVED: "Simulated, before the time to load. Each plan stands at what its tiers hold "
    "together, and Belady's oracle has as much as the recommended one.",
}


def recommendation_charts(advice: Recommendation) -> list[Plot]:
    input_tokens = advice.trace.input_tokens or 1
    sources = {
        name: {tier.tier.upper(): tier.hit_tokens / input_tokens for tier in plan.tiers}
        for name, plan in _plans(advice).items()
    }
    has_reuse = any(result.hit_blocks for result in advice.sizing.lru_curve)
    curves = [_by_capacity(advice, measure) for measure in _CAPTIONS] if has_reuse else []
    return [*curves, _prefill_time(advice), sources_plot(sources)]


def _plans(advice: Recommendation) -> dict[str, PlanResult]:
    plans = {
        "Default": advice.default,
        "Running": advice.running,
        "Recommended": advice.recommended,
    }
    return {name: plan for name, plan in plans.items() if plan}


def _by_capacity(advice: Recommendation, measure: Measure) -> Plot:
    tiers, scale = advice.default.tiers, SizeScale.of(advice)
    if len({tier.capacity_bytes // tier.capacity_blocks for tier in tiers}) > 1:
        scale = SizeScale(scale.block_tokens, None)
    marks = {f"{t.tier.upper()} {format_bytes(t.capacity_bytes)}": t.capacity_blocks for t in tiers}
    figure = lru_figure(advice.sizing.lru_curve, measure, scale, marks)
    results = {
        name: (_held_blocks(plan), measure.of(plan)) for name, plan in _plans(advice).items()
    }
    results["Belady"] = advice.headroom.capacity_blocks, measure.of(advice.headroom)
    for name, (blocks, ratio) in results.items():
        point = (blocks, ratio, f"Holds {scale.words(blocks)}")
        add_series(
            figure, f"{name}, {percent(ratio)}", [point], marker=_MARKERS[name], cliponaxis=False
        )
    return Plot(f"{measure.title}, by capacity", _CAPTIONS[measure], figure)


def _held_blocks(result: PlanResult) -> int:
    specs = (
        TierSpec(
            PolicySpec.parse(t.policy), t.capacity_blocks, t.placement or Placement.WRITE_THROUGH
        )
        for t in result.tiers
    )
    return Plan(tuple(tier.tier for tier in result.tiers), tuple(specs)).joint_capacity_blocks


def _prefill_time(advice: Recommendation) -> Plot:
    """Shows why a plan that hits more can still be slower."""
    totals_s = {"No cache": advice.uncached_prefill_time_s}
    loads_s: dict[str, dict[str, float]] = {"No cache": {}}
    for name, plan in _plans(advice).items():
        totals_s[name] = plan.prefill_time_s
        loads_s[name] = {tier.tier: tier.load_time_s for tier in plan.tiers}
    x_axis, unit_s = time_axis(max(totals_s.values()))
    figure = rows_canvas(list(totals_s), x_axis)
    computing_s = [total_s - sum(loads_s[name].values()) for name, total_s in totals_s.items()]
    layers = [("Computing", computing_s, GREY)]
    for level, tier in enumerate(advice.default.tiers[1:], start=1):
        times_s = [row.get(tier.tier, 0) for row in loads_s.values()]
        layers.append((f"{tier.tier.upper()} loads", times_s, colour(level)))
    for name, times_s, fill in layers:
        add_layer(figure, name, [(t / unit_s, format_duration(t)) for t in times_s], fill)
    return Plot("Prefill time", "Simulated, over all requests and without queueing.", figure)
