"""Fit the cost model's rates to the requests that had the server to themselves."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kvtune.live.measured import TOLERANCE, Measured
from kvtune.live.prediction import Prediction
from kvtune.models.cost import CostModel
from kvtune.models.prefill_fit import ONE_RATE, PrefillFit, PrefillSample, fit_prefills
from kvtune.models.step_time import GRAPH_TOKENS
from kvtune.records.calibration import Calibration
from kvtune.records.common import Notice
from kvtune.sim.deployment import Deployment
from kvtune.traces.tree import Int64s

FEWEST_PREFILLS = 8

_KEPT_SHARE = 0.9  # the rest are a server's warm-up and pauses

Mask = NDArray[np.bool_]


def fit_calibration(
    measured: Measured, prediction: Prediction, deployment: Deployment
) -> Calibration | None:
    """What the step model has no rate for in a calibration is taken off the times as it stands."""
    hit_tokens = _hit_tokens(measured, prediction)
    if hit_tokens is None or prediction.load_s is None:
        return None
    cost, replica = deployment.cost, deployment.cost.replica
    prefills_alone, decodes_alone = _alone(measured)
    decodes_alone &= (measured.times.output_tokens > 1) & (deployment.decode is None)
    memory_bytes_per_s = _memory_bytes_per_s(measured, decodes_alone, cost)
    if memory_bytes_per_s:
        cost = replace(cost, stated=cost.stated | {"memory_bytes_per_s": memory_bytes_per_s})

    stop = measured.prompt_tokens
    start = np.minimum(hit_tokens, stop - 1)
    tokens, steps = stop - start, -(-(stop - start) // deployment.step_tokens)
    steps_s = measured.times.ttft_s - cost.front_end_s - prediction.load_s
    compute_s = steps_s - steps * cost.step_s(tokens / steps) + tokens * cost.token_s
    waits_for_launches = (tokens / steps > GRAPH_TOKENS) & (steps_s <= steps * cost.launch_s)
    flops = replica.model.attention_flops(stop) - replica.model.attention_flops(start)
    samples = [
        PrefillSample(int(tokens[i]), float(flops[i]), int(steps[i]), float(compute_s[i]))
        for i in np.flatnonzero(prefills_alone & ~waits_for_launches & (compute_s > 0))
    ]
    if len(samples) < FEWEST_PREFILLS:
        return None
    fit = _fit_without_outliers(samples, replica.model.active_weights)
    hardware = Notice(
        "calibration_from_server",
        "The calibration was timed through a server's API, which doesn't show its hardware. "
        f"That is taken to be the plan's: {replica.tp} x {replica.gpu.base_name}.",
    )
    return Calibration(
        settings={"prefills": len(samples), "decodes": int(decodes_alone.sum())},
        warnings=[hardware] + [ONE_RATE] * (len(fit.flops_per_s) == 1),
        device=f"{replica.gpu.base_name} server",
        measured_on_gpu=True,
        model=replica.model.name,
        tp=replica.tp,
        kv_dtype=replica.kv_dtype,
        weight_flops_per_s=fit.flops_per_s[0],
        attention_flops_per_s=fit.flops_per_s[-1],
        request_overhead_s=fit.overhead_s,
        memory_bytes_per_s=memory_bytes_per_s,
    )


def _hit_tokens(measured: Measured, prediction: Prediction) -> Int64s | None:
    """Counters have only a total. Where that is as predicted, so are the requests taken to be."""
    if measured.hit_source == "usage":
        return measured.cached_tokens
    if measured.hit_tokens is None:
        return None
    error_tokens = abs(measured.hit_tokens - prediction.hit_tokens.sum())
    return prediction.hit_tokens if error_tokens <= TOLERANCE * measured.input_tokens else None


def _alone(measured: Measured) -> tuple[Mask, Mask]:
    """Which answered requests met no other until their first token, and until their last."""
    rows = [(each.sent_s, each.first_token_s or 0, each.ended_s) for each in measured.arrived]
    sent_s, first_token_s, ended_s = np.array(rows).T
    finds_idle = sent_s >= np.append(-np.inf, np.maximum.accumulate(ended_s)[:-1])
    next_s, is_answered = np.append(sent_s[1:], np.inf), measured.is_answered
    return (
        (finds_idle & (first_token_s <= next_s))[is_answered],
        (finds_idle & (ended_s <= next_s))[is_answered],
    )


def _memory_bytes_per_s(measured: Measured, is_used: Mask, cost: CostModel) -> float | None:
    if not is_used.any():
        return None
    steps = measured.times.output_tokens[is_used] - 1
    one_token = np.ones(1, np.int64)
    weight_bytes = cost.replica.step_weight_bytes(one_token)
    other_s = cost.step_s(one_token) - weight_bytes / cost.memory_bytes_per_s
    kv_bytes = cost.replica.decode_bytes(measured.prompt_tokens[is_used] + steps // 2)
    read_s = measured.times.decode_s[is_used] / steps - other_s
    # By steps, since the tokens of a short answer can arrive together.
    byte_s = np.quantile(
        read_s / (weight_bytes + kv_bytes), 0.5, weights=steps, method="inverted_cdf"
    )
    return float(1 / byte_s) if byte_s > 0 else None


def _fit_without_outliers(samples: list[PrefillSample], active_weights: int) -> PrefillFit:
    fit = fit_prefills(samples, active_weights)

    def error_s(sample: PrefillSample) -> float:
        weights_s = 2 * active_weights * sample.tokens / fit.flops_per_s[0]
        attention_s = sample.attention_flops / fit.flops_per_s[-1]
        overhead_s = sample.segments * (fit.overhead_s or 0)
        return abs(weights_s + attention_s + overhead_s - sample.time_s)

    kept = sorted(samples, key=error_s)[: round(_KEPT_SHARE * len(samples))]
    return fit_prefills(kept, active_weights)
