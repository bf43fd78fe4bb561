"""The rates that `validate` measured, as `--calibration` reads them."""

from typing import Annotated

from msgspec import Meta, field

from kvtune.records.common import Document, Notice, Settings

CALIBRATION_VERSION = 1
CALIBRATION_COMMAND = "validate --write-calibration"

Rate = Annotated[float, Meta(gt=0)]
Seconds = Annotated[float, Meta(ge=0)]


class Calibration(Document, kw_only=True):
    """What one replica achieved, summed over its GPUs. None is what wasn't measured."""

    command: str = CALIBRATION_COMMAND
    settings: Settings = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    calibration_version: int = CALIBRATION_VERSION

    device: str
    measured_on_gpu: bool
    model: str
    tp: int
    kv_dtype: str

    weight_flops_per_s: Rate | None = None
    attention_flops_per_s: Rate | None = None
    request_overhead_s: Seconds | None = None
    segment_overhead_s: Seconds | None = None
    dram_load_bytes_per_s: Rate | None = None
    ssd_load_bytes_per_s: Rate | None = None
    memory_bytes_per_s: Rate | None = None
