"""Builds the pool that a deployment's top tier is."""

from typing import cast

from kvtune.cache.assembly import Caches
from kvtune.cache.hybrid.hierarchy import HybridHierarchy
from kvtune.cache.page_pool import PagePool
from kvtune.cache.plan import TierSpec
from kvtune.cache.pool import Pool
from kvtune.engines.vllm.slots.needs import usable_slots
from kvtune.engines.vllm.slots.pool import SlotPool


def new_pool(caches: Caches, top: TierSpec, most_running: int) -> Pool:
    """Add a replica. `top` counts in pages."""
    hierarchy, hybrid = caches.add_replica(), caches.hybrid
    if not (hybrid and hybrid.has_slot_pool):
        return PagePool.of(caches.trace, hierarchy)
    pool_bytes = top.capacity_blocks * hybrid.page_tokens * hybrid.token_bytes + top.spare_bytes
    slots = usable_slots(hybrid, pool_bytes)
    return SlotPool.of(caches.trace, cast(HybridHierarchy, hierarchy), hybrid, slots, most_running)
