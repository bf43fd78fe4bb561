"""What SGLang picks for its scheduler."""

from kvtune.engines.engine import Batching, QueueSorting
from kvtune.models.gpus import Gpu
from kvtune.units import GIB

_CHUNK_TOKENS_BELOW_GIB = {20: 2048, 60: 4096, 160: 8192}
_MOST_RUNNING = 2048  # the least of its limits, which grow with the pool

LONGEST_PREFIX_FIRST = QueueSorting(window=128, most_waiting=128, tiers=2)


def default_batching(gpu: Gpu) -> Batching:
    chunks = (n for gib, n in _CHUNK_TOKENS_BELOW_GIB.items() if gpu.memory_bytes < gib * GIB)
    return Batching(next(chunks, 16_384), _MOST_RUNNING, prefill_first=True)
