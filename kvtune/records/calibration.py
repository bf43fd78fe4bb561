"""Measured rates and fitted constants, as `--calibration` reads them."""

from typing import Annotated

from msgspec import Meta, field

from kvtune.records.common import Document, Notice, Record, Settings

CALIBRATION_VERSION = 1
CALIBRATION_COMMAND = "validate --write-calibration"

Rate = Annotated[float, Meta(gt=0)]
Seconds = Annotated[float, Meta(ge=0)]


class StepConstants(Record, kw_only=True):
    """Of the step-time model. A share is of the GPU's peak, and a speed-up is over bf16."""

    layer_s: Seconds  # every layer's kernels and synchronization, however few the tokens
    expert_choice_s: Seconds  # the same, for each expert that a layer picks for a token
    sparse_layer_s: Seconds  # the same, for choosing what a sparse layer attends to
    launch_layer_s: Seconds  # the CPU's, in a prefill step too large for a CUDA graph
    sglang_moe_launch_layer_s: Seconds
    front_end_s: Seconds  # a request's way through HTTP, the tokenizer and back
    weight_read_share: Rate
    kv_read_share: Rate
    matmul_share: Rate
    blackwell_matmul_share: Rate
    fp8_speedup: Rate
    fp4_speedup: Rate
    expert_matmul_share: Rate
    expert_fp8_speedup: Rate
    expert_fp4_speedup: Rate
    expert_half_rate_width: Rate  # the width of a GPU's slice of an expert that halves its rate
    activation_passes: Rate  # over a token's hidden vector in HBM, in each layer
    dispatch_passes: Rate  # the same, for each expert that it goes to
    link_share: Rate
    attention_share: Rate
    attention_fp8_speedup: Rate


class Calibration(Document, kw_only=True):
    """What one replica achieved, summed over its GPUs. None is what wasn't measured.

    A file with `step_constants` alone names no model, and holds for any.
    """

    command: str = CALIBRATION_COMMAND
    settings: Settings = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    calibration_version: int = CALIBRATION_VERSION

    device: str
    measured_on_gpu: bool
    model: str | None
    tp: int | None
    kv_dtype: str | None

    weight_flops_per_s: Rate | None = None
    attention_flops_per_s: Rate | None = None
    request_overhead_s: Seconds | None = None
    segment_overhead_s: Seconds | None = None
    dram_load_bytes_per_s: Rate | None = None
    ssd_load_bytes_per_s: Rate | None = None
    memory_bytes_per_s: Rate | None = None
    step_constants: StepConstants | None = None
