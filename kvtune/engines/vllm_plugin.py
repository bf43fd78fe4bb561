"""`forecast` as an eviction policy for vLLM's DRAM tier. docs/plugin.md says how to turn it on."""

import os
import time
from collections.abc import Callable

from vllm.v1.kv_offload.cpu.policies.base import CachePolicy

from kvtune.plugins.vllm.policy import ChunkPolicy
from kvtune.plugins.vllm.settings import doubling_tokens


class ForecastPolicy(ChunkPolicy, CachePolicy):  # type: ignore[misc]
    """vLLM passes only `cache_capacity`, in chunks. `clock` gives seconds and never goes back."""

    def __init__(self, cache_capacity: int, clock: Callable[[], float] = time.monotonic) -> None:
        CachePolicy.__init__(self, cache_capacity)
        ChunkPolicy.__init__(self, cache_capacity, doubling_tokens(os.environ), clock)
