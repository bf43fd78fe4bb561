"""Fit the cost model's rates to timed prefills, loads and decode steps."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kvtune.errors import InputError
from kvtune.gpu.coverage import Coverage
from kvtune.models.prefill_fit import ONE_RATE, PrefillSample, fit_prefills
from kvtune.records.calibration import Calibration
from kvtune.records.common import Notice
from kvtune.records.media import Medium


@dataclass(frozen=True)
class LoadSample:
    tier: str
    tokens: int
    time_s: float


@dataclass(frozen=True)
class DecodeSample:
    read_bytes: int
    time_s: float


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
    fit = fit_prefills(prefills, coverage.active_weights)
    ran_attention = coverage.prefill_heads > 0
    # The overhead of some layers isn't the model's.
    overhead_s = fit.overhead_s if coverage.layers == replica.model.layers else None

    def load_bytes_per_s(tier: str) -> float | None:
        own = (each for each in loads if each.tier == tier)
        token_bytes = replica.capacity_bytes_per_token
        return _bytes_per_s((each.tokens * token_bytes, each.time_s) for each in own)

    partial = Notice(
        "calibration_partial",
        f"The calibration timed nothing of {', '.join(priced)}: the rates of the rest apply there.",
    )
    return Calibration(
        settings={"prefills": len(prefills), "loads": len(loads), "decode_steps": len(decodes)},
        warnings=[ONE_RATE] * (len(fit.flops_per_s) == 1 and ran_attention)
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


def _bytes_per_s(transfers: Iterable[tuple[int, float]]) -> float | None:
    timed = [(size, time_s) for size, time_s in transfers if size > 0 and 0 < time_s < math.inf]
    if not timed:
        return None
    return float(sum(size for size, _ in timed) / sum(time_s for _, time_s in timed))
