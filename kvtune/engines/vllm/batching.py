"""What `vllm serve` picks for its scheduler."""

from kvtune.engines.engine import Batching, QueueSorting
from kvtune.models.gpus import Gpu
from kvtune.units import GIB

_CACHE_AWARE_THRESHOLD = 0.5


def default_batching(gpu: Gpu) -> Batching:
    if gpu.memory_bytes >= 160 * GIB:
        return Batching(16_384, 1024)
    if gpu.memory_bytes >= 70 * GIB and gpu.base_name != "a100":
        return Batching(8192, 1024)
    return Batching(2048, 256)


def cache_aware_admission(window: int) -> QueueSorting:
    return QueueSorting(window, least_usage=_CACHE_AWARE_THRESHOLD)
