"""What fits in a deployment's top tier: how large a request, and how many at once."""

import sys

import numpy as np

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.layout import SlotGroup
from kvtune.cache.plan import TierSpec
from kvtune.engines.vllm.slots.needs import slots_to_run
from kvtune.traces.tree import Int64s


def pages_to_run(tokens: Int64s, page_tokens: int, hybrid: HybridSetup | None) -> Int64s:
    """The least capacity of a top tier in which each request of `tokens` can run."""
    pages = -(-tokens // page_tokens)
    if hybrid is None:
        return pages
    if hybrid.has_slot_pool:
        pool_bytes = (slots_to_run(hybrid, tokens) + 1) * hybrid.layout.groups[0].slot_bytes
        return -(-pool_bytes // (page_tokens * hybrid.token_bytes))
    weight, least_weights = pages * hybrid.page_weight, []
    for group in hybrid.sparse_groups:
        held_weight = _held_to_run(hybrid, group, pages, hybrid.step_tokens) * hybrid.weight(group)
        if group.pool_ratio:
            least_weights.append(held_weight / group.pool_ratio)
        else:
            weight += held_weight
    weight = np.maximum.reduce([weight, *least_weights]) + hybrid.page_weight
    return np.asarray(np.ceil(weight * hybrid.pool_shares + 1), np.int64)


def most_in_side_pools(hybrid: HybridSetup | None, top: TierSpec) -> int:
    """How many requests can decode at once, with windows or states in pools of their own."""
    if hybrid is None:
        return sys.maxsize
    most = [sys.maxsize]
    for group in hybrid.sparse_groups:
        if group.pool_ratio:
            pool_weight = top.capacity_blocks / hybrid.pool_shares * group.pool_ratio
            held = _held_to_run(hybrid, group, np.array([sys.maxsize]), step_tokens=1)
            most.append(max(int(pool_weight / hybrid.weight(group) / held[0]), 1))
    return min(most)


def _held_to_run(hybrid: HybridSetup, group: SlotGroup, pages: Int64s, step_tokens: int) -> Int64s:
    """The states, or the pages of its window, that each request holds in a step."""
    if group.kind == "recurrent":
        return np.full_like(pages, hybrid.points.running_states + bool(group.pool_ratio))
    return np.minimum(pages, hybrid.reach_pages(group) - (-step_tokens // hybrid.page_tokens))
