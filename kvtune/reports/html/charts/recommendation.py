"""The charts of `recommend`."""

from kvtune.records.choices import Placement
from kvtune.records.recommendation import PlanResult, Recommendation, TierResult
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
from kvtune.reports.pages.phrases import capacity_of, percent
from kvtune.reports.pages.recommendation import plans_of
from kvtune.units import format_bytes, format_duration

_SAME_SIZE_FACTOR = 1.05  # a size in whole blocks is rounded
# The open ones are larger, so that equal results don't hide each other.
_MARKERS = {
    "Default": {"symbol": "circle-open", "size": 13, "color": ORANGE, "line": {"width": 2}},
    "Running": {"symbol": "square-open", "size": 14, "color": colour(4), "line": {"width": 2}},
    "Recommended": {"symbol": "circle", "size": 9, "color": GREEN},
    "Belady": {"symbol": "diamond-open", "size": 14, "color": PURPLE, "line": {"width": 2}},
}
_CAPTIONS = {
    TOKENS_HIT: "Simulated. Sizes are a replica's. The line is one plain LRU cache with no "
    "memory pinned by running requests, so a plan of the same size may lie below it.",
    COMPUTE_SAVED: "Simulated, before the time to load. Each plan stands at what its tiers hold "
    "together. Belady's oracle has the recommended plan's memory, and may hit on any replica.",
}
_DEFAULT_POINTS = " The ceiling and Belady have the default resume points, so a plan may pass them."


def recommendation_charts(advice: Recommendation) -> list[Plot]:
    sources = [
        (name, plan.token_hit_ratio, {tier.tier.upper(): tier.hit_tokens for tier in plan.tiers})
        for name, plan in plans_of(advice).items()
    ]
    has_reuse = any(result.hit_blocks for result in advice.sizing.lru_curve)
    curves = [_by_capacity(advice, measure) for measure in _CAPTIONS] if has_reuse else []
    return [*curves, _prefill_time(advice), sources_plot(sources)]


def _by_capacity(advice: Recommendation, measure: Measure) -> Plot:
    plans, scale, oracle = plans_of(advice), SizeScale.of(advice), advice.headroom
    tiers = [tier for plan in plans.values() for tier in plan.tiers]
    block_bytes = [tier.capacity_bytes / max(tier.capacity_blocks, 1) for tier in tiers]
    if max(block_bytes) > _SAME_SIZE_FACTOR * min(block_bytes):
        scale = SizeScale(scale.block_tokens, None)  # no axis in bytes would suit every tier
    marks = {_size(tier): max(tier.capacity_blocks, 1) for tier in tiers}
    figure = lru_figure(advice.sizing.lru_curve, measure, scale, marks)
    points = {
        name: (_held_blocks(plan), measure.of(plan), ", ".join(map(_size, plan.tiers)))
        for name, plan in plans.items()
    }
    points["Belady"] = oracle.capacity_blocks, measure.of(oracle), capacity_of(oracle, advice)
    for name, point in points.items():
        name_and_ratio = f"{name}, {percent(point[1])}"
        add_series(figure, name_and_ratio, [point], marker=_MARKERS[name], cliponaxis=False)
    caption = _CAPTIONS[measure] + _DEFAULT_POINTS * ("hybrid_block_tokens" in advice.settings)
    return Plot(f"{measure.title}, by capacity", caption, figure)


def _size(tier: TierResult) -> str:
    return f"{tier.tier.upper()} {format_bytes(tier.capacity_bytes)}"


def _held_blocks(plan: PlanResult) -> int:
    """Where a plan stands on the axis. Only an exclusive tier adds to the one above it."""
    held = [0]
    for tier in plan.tiers:
        held.append(tier.capacity_blocks + held[-1] * (tier.placement is Placement.EXCLUSIVE))
    return max(held)


def _prefill_time(advice: Recommendation) -> Plot:
    """Shows why a plan that hits more can still be slower."""
    rows: list[tuple[str, float, dict[str, float]]] = [
        ("No cache", advice.uncached_prefill_time_s, {})
    ]
    for name, plan in plans_of(advice).items():
        rows.append((name, plan.prefill_time_s, {t.tier: t.load_time_s for t in plan.tiers}))
    x_axis, unit_s = time_axis(max(total_s for _, total_s, _ in rows))
    figure = rows_canvas(
        [f"{name}, {format_duration(total_s)}" for name, total_s, _ in rows], x_axis
    )
    layers = [("Computing", [total_s - sum(loads.values()) for _, total_s, loads in rows], GREY)]
    for level, tier in enumerate(dict.fromkeys(tier for *_, loads in rows for tier in loads)):
        if any(times_s := [loads.get(tier, 0) for *_, loads in rows]):
            layers.append((f"{tier.upper()} loads", times_s, colour(level)))
    for name, times_s, fill in layers:
        add_layer(figure, name, [(t / unit_s, format_duration(t)) for t in times_s], fill)
    figure.update_traces(textposition="none")  # a part's time would read as a second total
    caption = "Simulated: a replica's time to compute and load prompts. Waiting isn't part of it."
    return Plot("Prefill time", caption, figure)
