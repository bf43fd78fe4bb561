"""Fit the cost model's rates to timed prefills, loads and decode steps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kvtune.errors import InputError
from kvtune.gpu.coverage import Coverage
from kvtune.models.kv_groups import Floats
from kvtune.records.calibration import Calibration
from kvtune.records.common import Notice
from kvtune.records.media import Medium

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
class LoadSample:
    tier: str
    tokens: int
    time_s: float


@dataclass(frozen=True)
class DecodeSample:
    read_bytes: int
    time_s: float


@dataclass(frozen=True)
class _PrefillFit:
    flops_per_s: list[float]  # of weights and of attention, or one rate for both
    overhead_s: float | None


def fit_calibration(
    coverage: Coverage,
    device_name: str,
    measured_on_gpu: bool,
    prefills: Sequence[PrefillSample],
    loads: Sequence[LoadSample],
    decodes: Sequence[DecodeSample],
) -> Calibration:
    """Samples that did no work or took no time say nothing about a rate, and are left out."""
    prefills = [each for each in prefills if each.tokens > 0 and 0 < each.time_s < math.inf]
    if not prefills:
        raise InputError(
            "the window computed no prefill, so there is nothing to calibrate on. "
            "Give more --requests, or another --start."
        )
    replica, priced = coverage.replica, coverage.priced_parts()
    fit = _fit_prefills(prefills, coverage.active_weights)
    ran_attention = coverage.prefill_heads > 0
    # The overhead of some layers isn't the model's.
    overhead_s = fit.overhead_s if coverage.layers == replica.model.layers else None

    def load_bytes_per_s(tier: str) -> float | None:
        own = (each for each in loads if each.tier == tier)
        token_bytes = replica.capacity_bytes_per_token
        return _bytes_per_s((each.tokens * token_bytes, each.time_s) for each in own)

    shared = Notice(
        "calibration_one_rate",
        "The calibration's prefills were too few or too alike to tell attention from weights, so "
        "both have one rate. Calibrate on more --requests.",
    )
    partial = Notice(
        "calibration_partial",
        f"The calibration timed nothing of {', '.join(priced)}: the rates of the rest apply there.",
    )
    return Calibration(
        settings={"prefills": len(prefills), "loads": len(loads), "decode_steps": len(decodes)},
        warnings=[shared] * (len(fit.flops_per_s) == 1 and ran_attention)
        + [partial] * bool(priced),
        device=device_name,
        measured_on_gpu=measured_on_gpu,
        model=replica.model.name,
        tp=replica.tp,
        kv_dtype=replica.kv_dtype,
        weight_flops_per_s=fit.flops_per_s[0],
        attention_flops_per_s=fit.flops_per_s[-1] if ran_attention else None,
        request_overhead_s=overhead_s,
        segment_overhead_s=overhead_s,
        dram_load_bytes_per_s=load_bytes_per_s(Medium.DRAM),
        ssd_load_bytes_per_s=load_bytes_per_s(Medium.SSD),
        memory_bytes_per_s=_bytes_per_s((each.read_bytes, each.time_s) for each in decodes),
    )


def _fit_prefills(prefills: Sequence[PrefillSample], active_weights: int) -> _PrefillFit:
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
    return _PrefillFit([float((weights + attention).sum() / times_s.sum())], None)


def _fit_rates(flops: list[Floats], segments: Floats, times_s: Floats) -> _PrefillFit | None:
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
    return _PrefillFit(rates, overhead_s)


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


def _bytes_per_s(transfers: Iterable[tuple[int, float]]) -> float | None:
    timed = [(size, time_s) for size, time_s in transfers if size > 0 and 0 < time_s < math.inf]
    if not timed:
        return None
    return float(sum(size for size, _ in timed) / sum(time_s for _, time_s in timed))
