"""vLLM's scheduler, which also hands each finished request to the recorder."""

import os
import time
from importlib.metadata import version
from typing import Any

from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.metrics.stats import PrefillStats

from kvtune.plugins.vllm.internals import VLLM
from kvtune.plugins.vllm.recording_settings import RecordingSettings
from kvtune.plugins.vllm.recording_writer import CacheReset, Finished, Hashing, RecordingWriter

_US_PER_S = 10**6


class RecordingScheduler(Scheduler):  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        VLLM.check_attributes(Scheduler, ["_free_request"])
        VLLM.check_attributes(self, ["hash_block_size", "requests", "connector", "kv_cache_config"])
        VLLM.check_attributes(
            PrefillStats(), ["num_local_cached_tokens", "num_external_cached_tokens"]
        )
        VLLM.check_attributes(kv_cache_utils, ["resolve_none_hash_seed"])
        config = self.vllm_config
        self._has_hashes = config.cache_config.enable_prefix_caching or self.connector is not None
        self._arrivals: dict[str, tuple[int, PrefillStats]] = {}
        self._latest_us = 0
        self._recording = RecordingWriter(
            RecordingSettings.of(os.environ),
            Hashing(self.hash_block_size, _hash_recipe(config)),
            config.model_config.served_model_name,
            _server_settings(self),
        )

    def add_request(self, request: Any) -> None:
        if request.request_id not in self.requests:  # or else it is more of a streamed input
            # vLLM takes the statistics off the request with its first token.
            arrival = (self._in_order_us(request.arrival_time), request.prefill_stats)
            self._arrivals[request.request_id] = arrival
        super().add_request(request)

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            self._recording.offer(self._finished(request))
        except Exception as error:  # no request may fail for the sake of its record
            self._recording.drop(f"a request couldn't be read ({type(error).__name__})")
        return super()._free_request(request, *args, **kwargs)

    def reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        was_reset: bool = super().reset_prefix_cache(reset_running_requests, reset_connector)
        if was_reset:
            all_tiers = reset_connector or self.connector is None
            self._recording.offer(CacheReset(self._in_order_us(time.time()), all_tiers))
        return was_reset

    def shutdown(self) -> None:
        for request_id in self._arrivals.keys() & self.requests.keys():
            self._recording.offer(self._finished(self.requests[request_id]))
        self._recording.close()
        super().shutdown()

    def _in_order_us(self, time_s: float) -> int:
        """Rows are written as requests end, so only times can keep the order of the queue."""
        self._latest_us = max(round(time_s * _US_PER_S), self._latest_us + 1)
        return self._latest_us

    def _finished(self, request: Any) -> Finished:
        arrival_us, stats = self._arrivals.pop(request.request_id)
        prefilled_tokens = request.num_prompt_tokens
        if not request.num_output_tokens:
            prefilled_tokens = min(request.num_computed_tokens, prefilled_tokens)
        return Finished(
            arrival_us,
            round(max(time.time() - arrival_us / _US_PER_S, 0.0), 6),
            request.num_prompt_tokens,
            prefilled_tokens,
            request.num_output_tokens,
            str(request.get_finished_reason()) if request.is_finished() else "abort",
            stats.num_local_cached_tokens,
            stats.num_external_cached_tokens,
            request.block_hashes if self._has_hashes else None,
        )


def _hash_recipe(config: Any) -> str:
    """Where vLLM draws a seed for each process, this draws one too, and so matches no other."""
    algorithm = config.cache_config.prefix_caching_hash_algo
    seed = kv_cache_utils.resolve_none_hash_seed(get_hash_fn_by_name(algorithm))
    return f"{algorithm} {seed} {config.num_hash_lookahead_tokens}"


def _server_settings(scheduler: Any) -> dict[str, Any]:
    config, pool = scheduler.vllm_config, scheduler.kv_cache_config
    cache, batching, ranks = config.cache_config, config.scheduler_config, config.parallel_config
    # Each tensor is a view of one allocation, and states the size of that.
    rank_bytes = max((t.size for t in pool.kv_cache_tensors if not t.host_resident), default=0)
    kv_dtype = config.model_config.dtype if cache.cache_dtype == "auto" else cache.cache_dtype
    return {
        "engine": "vllm",
        "engine_version": version("vllm"),
        "gpu_blocks": pool.num_blocks,
        "hbm_bytes": rank_bytes * ranks.world_size,
        "hbm_policy": getattr(scheduler, "hbm_policy", "lru"),
        "page_tokens": cache.block_size,
        "kv_dtype": str(kv_dtype).removeprefix("torch."),
        "tp": ranks.tensor_parallel_size,
        "pp": ranks.pipeline_parallel_size,
        "max_model_len": config.model_config.max_model_len,
        "max_num_batched_tokens": batching.max_num_batched_tokens,
        "max_num_seqs": batching.max_num_seqs,
        "async_scheduling": batching.async_scheduling,
        "prefix_caching": cache.enable_prefix_caching,
        "hash_algorithm": cache.prefix_caching_hash_algo,
        "retention_interval": cache.prefix_cache_retention_interval,
        "match_unit": cache.prefix_match_unit,
        **_offload_settings(config.kv_transfer_config),
    }


def _offload_settings(transfer: Any) -> dict[str, Any]:
    """Only these keys: a connector's others may hold paths, addresses or passwords."""
    if transfer is None:
        return {}
    extra = transfer.kv_connector_extra_config
    settings = {"connector": transfer.kv_connector}
    if "cpu_bytes_to_use" in extra:
        settings |= {
            "dram_bytes": int(extra["cpu_bytes_to_use"]),
            "dram_policy": extra.get("eviction_policy", "lru"),
            "store_threshold": extra.get("store_threshold"),
            "secondary_tiers": [tier.get("type") for tier in extra.get("secondary_tiers", ())],
        }
    return settings
