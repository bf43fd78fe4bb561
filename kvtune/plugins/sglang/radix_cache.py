"""SGLang's radix cache, with `forecast` in place of LRU."""

import os
import time
from collections.abc import Callable
from typing import Any

from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.mem_cache.registry import create_unified_radix_cache
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from torch import distributed

from kvtune.plugins.core.settings import doubling_tokens
from kvtune.plugins.sglang.checks import SGLANG, check_settings
from kvtune.plugins.sglang.pruner import Node, Pruner, Request, branch_of

_ENQUEUE = "_add_request_to_queue"
_CACHE_METHODS = ("_evict_device_walk", "_evict_device_leaf", "_abandon_attempt", "on_release")


def build_cache(context: Any) -> "ForecastingCache":
    check_settings(context)
    SGLANG.check_attributes(Scheduler, [_ENQUEUE])
    SGLANG.check_attributes(UnifiedRadixCache, _CACHE_METHODS)
    context.params.tree_core_backend = "python"  # the Rust tree can't be cut from outside
    cache: ForecastingCache = create_unified_radix_cache(context, cache_class=ForecastingCache)
    SGLANG.check_attributes(
        cache.tree_core, ["_split_node", "evictable_device_leaves", "node_by_id"]
    )
    # The cache itself hears of a request only when its turn comes.
    target = f"{Scheduler.__module__}.{Scheduler.__name__}.{_ENQUEUE}"
    HookRegistry.register(target, _note_arrival, HookType.BEFORE)
    HookRegistry.apply_hooks()
    # SGLang only logs a hook that fails to apply.
    SGLANG.check_attributes(getattr(Scheduler, _ENQUEUE), ["__wrapped__"])
    return cache


def _note_arrival(scheduler: Any, req: Request, *_: Any, **__: Any) -> None:
    if pruner := scheduler.tree_cache.pruner:
        pruner.note_arrival(req, time.monotonic())


class ForecastingCache(UnifiedRadixCache):  # type: ignore[misc]
    """Each tensor-parallel rank has a tree, and all must evict alike.

    Their clocks differ, and no request carries a time, so the first rank chooses for all.
    """

    pruner: Pruner | None = None

    def __init__(self, params: Any) -> None:
        super().__init__(params)
        doubling = doubling_tokens(os.environ)
        if self.tp_world_size == 1 or distributed.get_rank(self.tp_group) == 0:
            pages = self.token_to_kv_pool_allocator.size // self.page_size
            self.pruner = Pruner(pages, self.page_size, doubling)

    def reset(self) -> None:
        super().reset()
        if self.pruner:
            self.pruner.clear()

    def on_release(self, req: Request, *, checkpointed: bool) -> None:
        super().on_release(req, checkpointed=checkpointed)
        if self.pruner and req.last_node is not None:
            self.pruner.note_release(req, self.tree_core.node_by_id(req.last_node))

    def _abandon_attempt(self, request: Any) -> None:
        super()._abandon_attempt(request)
        if self.pruner:
            self.pruner.note_abort(request.rid)

    def _evict_device_walk(
        self,
        component: Any,
        most_tokens: int,
        wanted_tokens: int,
        freed_tokens: dict[Any, int],
        is_enough: Callable[[Any], bool],
        *_: Any,
    ) -> None:
        cuts: list[tuple[list[Any], int]] = []  # the keys from the root to a leaf, and pages

        def cut(leaf: Node, pages: int) -> Node:
            if self.tp_world_size > 1:
                keys = [node.key.child_key(self.page_size) for node in branch_of(leaf)]
                cuts.append((keys[::-1], pages))
            return self._cut(leaf, pages, freed_tokens)

        leaves = self.tree_core.evictable_device_leaves
        while self.pruner and leaves and freed_tokens[component] < most_tokens:
            pages = -((freed_tokens[component] - wanted_tokens) // self.page_size)
            self.pruner.prune(max(pages, 1), leaves, cut)
            if is_enough(component):
                break
        if self.tp_world_size > 1:
            self._share(cuts, freed_tokens)

    def _share(self, cuts: list[tuple[list[Any], int]], freed_tokens: dict[Any, int]) -> None:
        message = [cuts]
        distributed.broadcast_object_list(message, group=self.tp_group, group_src=0)
        for keys, pages in () if self.pruner else message[0]:
            leaf = self.tree_core.root_node
            for key in keys:
                leaf = leaf.children[key]
            self._cut(leaf, pages, freed_tokens)

    def _cut(self, leaf: Node, pages: int, freed_tokens: dict[Any, int]) -> Node:
        """SGLang evicts whole nodes, so the tail becomes one."""
        if kept_tokens := len(leaf.key) - pages * self.page_size:
            self.tree_core._split_node(leaf.key, leaf, kept_tokens)
        parent = leaf.parent
        self._evict_device_leaf(leaf.id, freed_tokens)
        return parent
