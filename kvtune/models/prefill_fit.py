"""Fit the rates of weights and attention to timed prefills."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kvtune.models.kv_groups import Floats
from kvtune.records.common import Notice

ONE_RATE = Notice(
    "calibration_one_rate",
    "The calibration's prefills were too few or too alike to tell attention from weights, so "
    "both have one rate. Calibrate on more --requests.",
)

_LARGEST_CONDITION = 1e4  # of unit-length columns; above it they count as collinear
_LEAST_STANDARD_ERRORS = 2.0
_LEAST_TIME_SHARE = 1e-6  # a smaller term is rounding error, and its inverse no rate


@dataclass(frozen=True)
class PrefillSample:
    """One request on the whole replica, in the layers that run. `tokens` counts those computed."""

    tokens: int
    attention_flops: float
    segments: int
    time_s: float


@dataclass(frozen=True)
class PrefillFit:
    flops_per_s: list[float]  # of weights and of attention, or one rate for both
    overhead_s: float | None


def fit_prefills(prefills: Sequence[PrefillSample], active_weights: int) -> PrefillFit:
    """Fit the most terms that the samples support.

    Dropping the attention term would make deep tokens free, so it joins the weights' instead.
    """
    weights = np.array([2.0 * active_weights * each.tokens for each in prefills])
    attention = np.array([each.attention_flops for each in prefills], np.float64)
    segments = np.array([each.segments for each in prefills], np.float64)
    times_s = np.array([each.time_s for each in prefills], np.float64)
    for flops in ([weights, attention], [weights + attention]):
        if fit := _fit_rates(flops, segments, times_s):
            return fit
    return PrefillFit([float((weights + attention).sum() / times_s.sum())], None)


def _fit_rates(flops: list[Floats], segments: Floats, times_s: Floats) -> PrefillFit | None:
    """Non-negative least squares: a negative overhead is held at zero, and the rest refitted."""
    solution = _least_squares([*flops, segments], times_s)
    overhead_s = None if solution is None else max(float(solution[0][-1]), 0.0)
    if not overhead_s:
        solution = _least_squares(flops, times_s)
    if solution is None:
        return None
    rates = []
    for column, s_per_flop, error in zip(flops, *solution, strict=False):
        rounding = _LEAST_TIME_SHARE * times_s.sum() / column.sum()
        if s_per_flop <= max(_LEAST_STANDARD_ERRORS * error, rounding):
            return None
        rates.append(float(1 / s_per_flop))
    return PrefillFit(rates, overhead_s)


def _least_squares(columns: list[Floats], times_s: Floats) -> tuple[Floats, Floats] | None:
    """Return coefficients and their standard errors, or None if the samples can't settle them."""
    design = np.column_stack(columns)
    norms = np.linalg.norm(design, axis=0)
    # Repeats of one request add no shape, and an exact fit would hide the noise.
    if len(np.unique(design, axis=0)) <= len(columns) or not norms.all():
        return None
    design = design / norms
    if np.linalg.cond(design) > _LARGEST_CONDITION:
        return None
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ times_s
    variance = np.square(times_s - design @ coefficients).sum() / (len(times_s) - len(columns))
    errors = np.sqrt(variance) * np.linalg.norm(inverse, axis=1)
    return coefficients / norms, errors / norms
