"""Builds the pool that a deployment's top tier is, and knows what fits in it."""

from typing import cast

import numpy as np

from kvtune.cache.assembly import Caches
from kvtune.cache.hybrid.hierarchy import HybridHierarchy
from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.page_pool import PagePool
from kvtune.cache.plan import TierSpec
from kvtune.cache.pool import Pool
from kvtune.engines.vllm.slots.needs import slots_to_run, usable_slots
from kvtune.engines.vllm.slots.pool import SlotPool
from kvtune.traces.tree import Int64s


def new_pool(caches: Caches, top: TierSpec, most_running: int) -> Pool:
    """Add a replica. `top` counts in pages."""
    hierarchy, hybrid = caches.add_replica(), caches.hybrid
    if not (hybrid and hybrid.has_slot_pool):
        return PagePool.of(caches.trace, hierarchy)
    pool_bytes = top.capacity_blocks * hybrid.page_tokens * hybrid.token_bytes + top.spare_bytes
    slots = usable_slots(hybrid, pool_bytes)
    return SlotPool.of(caches.trace, cast(HybridHierarchy, hierarchy), hybrid, slots, most_running)


def pages_to_run(tokens: Int64s, page_tokens: int, hybrid: HybridSetup | None) -> Int64s:
    """The least capacity of a top tier in which each request of `tokens` can run."""
    pages = -(-tokens // page_tokens)
    if hybrid is None:
        return pages
    if hybrid.has_slot_pool:
        pool_bytes = (slots_to_run(hybrid, tokens) + 1) * hybrid.layout.groups[0].slot_bytes
        return -(-pool_bytes // (page_tokens * hybrid.token_bytes))
    weight, step_pages = pages * hybrid.page_weight, -(-hybrid.step_tokens // page_tokens)
    for group in hybrid.sparse_groups:
        held = 1 if group.kind == "recurrent" else hybrid.reach_pages(group) + step_pages
        weight += (not group.pool_ratio) * np.minimum(pages, held) * hybrid.weight(group)
    return np.ceil((weight + hybrid.page_weight) * hybrid.pool_shares + 1).astype(np.int64)
