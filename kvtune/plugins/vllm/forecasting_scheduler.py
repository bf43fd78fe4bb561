"""vLLM's scheduler, with `forecast` in place of LRU in its pool of GPU blocks."""

import os
from typing import Any
from weakref import WeakKeyDictionary

from vllm.v1.core.sched.scheduler import Scheduler

from kvtune.errors import InputError
from kvtune.plugins.core.evictor import Evictor
from kvtune.plugins.core.settings import doubling_tokens
from kvtune.plugins.vllm.free_queue import Block, FreeQueue
from kvtune.plugins.vllm.internals import VLLM
from kvtune.plugins.vllm.layout import layout_of
from kvtune.plugins.vllm.requests import observe

_UNUSED_QUEUE_METHODS = ("append", "popleft")  # once the pool has been set up


class ForecastingScheduler(Scheduler):  # type: ignore[misc]
    hbm_policy = "forecast"  # for the header of a recording

    def __init__(self, **settings: Any) -> None:
        VLLM.check_attributes(Scheduler, ["_free_request_blocks"])
        super().__init__(**settings)
        pool = self.kv_cache_manager.block_pool
        VLLM.check_attributes(pool, ("free_block_queue", "cached_block_hash_to_block", "blocks"))
        VLLM.check_stand_in(FreeQueue, type(pool.free_block_queue), _UNUSED_QUEUE_METHODS)
        groups = {
            number: (group.block_size, group.manager_config)
            for number, group in enumerate(self.kv_cache_config.kv_cache_groups)
            if group.prefix_cacheable
        }
        if not (groups and pool.enable_caching):
            raise InputError(
                "kvtune's ForecastScheduler chooses what the prefix cache keeps, and this server "
                "has none. Turn prefix caching on, or leave --scheduler-cls out."
            )
        self._forecast_numbers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        blocks = pool.free_block_queue.get_all_free_blocks()
        self._evictor: Evictor[Block] = Evictor(
            len(blocks),
            layout_of(pool.hash_block_size, groups),
            doubling_tokens(os.environ),
            pool.cached_block_hash_to_block.get_one_block,
        )
        pool.free_block_queue = FreeQueue(blocks, self._evictor)

    def add_request(self, request: Any) -> None:
        """A streaming session comes again with more input, and counts as its first request."""
        if request.request_id not in self.requests:
            self._forecast_numbers[request] = observe(self._evictor, request)
        super().add_request(request)

    def _free_request_blocks(self, request: Any) -> None:
        hashes = request.block_hashes[: request.num_computed_tokens // self.hash_block_size]
        super()._free_request_blocks(request)
        self._evictor.hold(hashes, self._forecast_numbers.get(request, 0))
        if request.is_finished() and request in self._forecast_numbers:
            self._evictor.note_finish(self._forecast_numbers[request], request.num_output_tokens)
