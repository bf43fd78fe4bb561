"""Charts with a cache's capacity along the bottom."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import plotly.graph_objects as go

from kvtune.records.common import CacheResult, TraceDocument
from kvtune.records.recommendation import PlanResult
from kvtune.reports.html.charts.canvas import (
    BLUE,
    GREY,
    RATIO_AXIS,
    Axis,
    add_series,
    canvas,
    label,
)
from kvtune.reports.pages.phrases import percent
from kvtune.units import format_bytes, format_count

_MOST_TICKS = 6
_PADDING_FACTOR = 1.3
_MOST_STEPS = 4
_STEP_PX = 17


@dataclass(frozen=True)
class Measure:
    title: str
    key: str

    def of(self, result: CacheResult | PlanResult) -> float:
        return float(getattr(result, self.key))


TOKENS_HIT = Measure("Input tokens hit", "token_hit_ratio")
COMPUTE_SAVED = Measure("Prefill compute saved", "compute_saved_ratio")


def measures_of(document: TraceDocument) -> list[Measure]:
    return [TOKENS_HIT, COMPUTE_SAVED] if document.model else [TOKENS_HIT]


@dataclass(frozen=True)
class SizeScale:
    """An axis of blocks, with ticks in bytes, or as tokens if a token has no one size."""

    block_tokens: int
    kv_bytes_per_token: int | None

    @classmethod
    def of(cls, document: TraceDocument) -> "SizeScale":
        model = document.model
        return cls(document.trace.block_tokens, model.kv_bytes_per_token if model else None)

    def capacity(self, result: CacheResult) -> str:
        if self.kv_bytes_per_token and result.capacity_bytes is not None:
            return format_bytes(result.capacity_bytes)
        return f"{format_count(result.capacity_blocks * self.block_tokens)} tokens"

    def log_axis(self, blocks: Sequence[int], title: str = "Capacity") -> Axis:
        low, high = max(min(blocks), 1) / _PADDING_FACTOR, max(*blocks, 1) * _PADDING_FACTOR
        base = 2 if self.kv_bytes_per_token else 10
        first, last = (math.log(end * self._per_block, base) for end in (low, high))
        powers = range(math.ceil(first), math.floor(last) + 1)
        ticks = [base**power for power in powers[:: math.ceil(len(powers) / _MOST_TICKS) or 1]]
        if len(ticks) < 2:
            ticks = sorted({min(blocks) * self._per_block, max(blocks) * self._per_block})
        unit = "" if self.kv_bytes_per_token else " in tokens"
        return {
            "type": "log",
            "title": {"text": f"{title}{unit}, log scale", "standoff": 6},
            "range": [math.log10(low), math.log10(high)],
            "tickvals": [tick / self._per_block for tick in ticks],
            "ticktext": [self._tick(tick) for tick in ticks],
        }

    @property
    def _per_block(self) -> int:
        return self.block_tokens * (self.kv_bytes_per_token or 1)

    def _tick(self, amount: float) -> str:
        return format_bytes(amount) if self.kv_bytes_per_token else format_count(amount)


def lru_figure(
    curve: Sequence[CacheResult], measure: Measure, scale: SizeScale, marks: Mapping[str, int]
) -> go.Figure:
    """The curve rises to an unlimited cache's result. `marks` are named capacities in blocks."""
    blocks = [*(result.capacity_blocks for result in curve), *marks.values()]
    ceiling = measure.of(curve[-1])
    figure = canvas(scale.log_axis(blocks), RATIO_AXIS)
    points = [
        (r.capacity_blocks, measure.of(r), f"{percent(measure.of(r))} at {scale.capacity(r)}")
        for r in curve
    ]
    if max(blocks) > curve[-1].capacity_blocks:
        points.append((max(blocks), ceiling, f"{percent(ceiling)} at any larger size"))
    add_series(figure, "LRU", points, line={"color": BLUE, "width": 2.5})
    ends = [(end, ceiling, "An unlimited cache") for end in (min(blocks), max(blocks))]
    dashes = {"color": GREY, "width": 1.5, "dash": "dash"}
    add_series(figure, f"Ceiling, {percent(ceiling)}", ends, line=dashes)
    _add_marks(figure, marks)
    return figure


def _add_marks(figure: go.Figure, marks: Mapping[str, int]) -> None:
    """Names go above the plot, on steps, so that they hide neither the curve nor each other."""
    low, high = figure.layout.xaxis.range
    for index, (name, blocks) in enumerate(sorted(marks.items(), key=lambda mark: mark[1])):
        figure.add_vline(blocks, line={"color": GREY, "width": 1, "dash": "dot"}, layer="below")
        # Unlike a line, an annotation takes the logarithm of its place.
        place = math.log10(blocks)
        figure.add_annotation(
            text=label(name),
            x=place,
            y=1,
            yref="paper",
            xanchor="left" if place - low < (high - low) / 4 else "right",
            yanchor="bottom",
            ax=0,
            ay=-_STEP_PX * (index % _MOST_STEPS) - 2,
            arrowhead=0,
            arrowwidth=1,
            arrowcolor=GREY,
        )
    steps_px = _STEP_PX * min(len(marks), _MOST_STEPS)
    figure.update_layout(margin_t=steps_px + 10, height=figure.layout.height + steps_px)
