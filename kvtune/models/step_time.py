"""How long a step takes on a replica. docs/accuracy.md has its errors.

step = max(overhead + weights read + tokens x token time + attention, launch time)
"""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Self

import msgspec

from kvtune.models.gpus import Gpu
from kvtune.models.layers import ACTIVATION_BYTES
from kvtune.models.replica import Replica
from kvtune.models.weights import Weights
from kvtune.records.calibration import StepConstants

GRAPH_TOKENS = 512  # engines capture CUDA graphs for steps up to this size


@cache
def shipped(table: str) -> dict[str, Any]:
    text = (files("kvtune.models") / "presets/step_times.toml").read_text("utf-8")
    return dict(tomllib.loads(text)[table])


def shipped_constants() -> StepConstants:
    return msgspec.convert(shipped("constants"), StepConstants)


@dataclass(frozen=True)
class StepRates:
    """What a replica achieves, summed over its GPUs."""

    step_overhead_s: float
    memory_bytes_per_s: float  # of weights
    weight_flops_per_s: float  # with the traffic that each token causes
    attention_flops_per_s: float
    kv_bytes_per_s: float

    @classmethod
    def of(cls, replica: Replica, constants: StepConstants) -> Self:
        model, gpu = replica.model, replica.gpu
        peak_flops_per_s, peak_bytes_per_s = (
            replica.tp * gpu.flops_per_s,
            replica.tp * gpu.memory_bytes_per_s,
        )
        layer_s = constants.layer_s + constants.sparse_layer_s * model.is_sparse
        token_s = _traffic_s(replica, constants) + sum(
            2
            * weights.active_count
            / (peak_flops_per_s * _matmul_share(replica, constants, weights))
            for weights in model.unsplit_weights
            if weights.part != "head"
        )
        is_fp8 = replica.kv_dtype == "fp8" and "fp8" in gpu.matmul_dtypes
        attention_share = constants.attention_share * (
            constants.attention_fp8_speedup if is_fp8 else 1
        )
        return cls(
            step_overhead_s=model.layers * layer_s
            + model.expert_choices * constants.expert_choice_s,
            memory_bytes_per_s=peak_bytes_per_s * constants.weight_read_share,
            weight_flops_per_s=2 * model.active_weights / token_s,
            attention_flops_per_s=peak_flops_per_s * attention_share,
            kv_bytes_per_s=peak_bytes_per_s * constants.kv_read_share,
        )


def _matmul_share(replica: Replica, constants: StepConstants, weights: Weights) -> float:
    """Of the bf16 peak."""
    gpu, experts = replica.gpu, replica.model.experts
    if experts and weights.part == "experts":
        width = experts.width * replica.ep / replica.server_gpus
        share = constants.expert_matmul_share * width / (width + constants.expert_half_rate_width)
        speedups = {"fp8": constants.expert_fp8_speedup, "nvfp4": constants.expert_fp4_speedup}
    else:
        is_blackwell = gpu.architecture == "blackwell"
        share = constants.blackwell_matmul_share if is_blackwell else constants.matmul_share
        speedups = {"fp8": constants.fp8_speedup, "nvfp4": constants.fp4_speedup}
    return share * speedups.get(_multiplied_in(gpu, weights.dtype), 1.0)


def _multiplied_in(gpu: Gpu, weight_dtype: str) -> str:
    """Weights of a type that the GPU lacks are widened first. MXFP4 meets fp8 activations."""
    if weight_dtype not in gpu.matmul_dtypes:
        return "bf16"
    return "fp8" if weight_dtype == "mxfp4" else weight_dtype


def _traffic_s(replica: Replica, constants: StepConstants) -> float:
    """A token's activations cross HBM between kernels, and the links in two all-reduces a layer."""
    model, gpu, tp, ranks = replica.model, replica.gpu, replica.tp, replica.attention_dp
    choices = model.expert_choices
    vector_bytes = model.hidden_size * ACTIVATION_BYTES
    passes = constants.activation_passes * model.layers / tp + constants.dispatch_passes * choices
    all_reduce_vectors = 2 * model.layers * 2 * (tp - 1) / tp
    all_to_all_vectors = 2 * choices * (ranks - 1) / ranks / tp
    link_bytes_per_s = constants.link_share * gpu.link_bytes_per_s
    link_s = (all_reduce_vectors + all_to_all_vectors) * vector_bytes / link_bytes_per_s
    return passes * vector_bytes / gpu.memory_bytes_per_s + link_s
