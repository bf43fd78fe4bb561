"""What `vllm serve` picks for its scheduler."""

from kvtune.engines.engine import Batching
from kvtune.models.gpus import Gpu
from kvtune.units import GIB


def default_batching(gpu: Gpu) -> Batching:
    if gpu.memory_bytes >= 160 * GIB:
        return Batching(16_384, 1024)
    if gpu.memory_bytes >= 70 * GIB and gpu.base_name != "a100":
        return Batching(8192, 1024)
    return Batching(2048, 256)
