"""How vLLM's planner divides a model's layers into groups that share one pool of slots."""

from math import ceil

from kvtune.cache.layout import Layout, SlotGroup
from kvtune.errors import InputError
from kvtune.models.replica import Replica


def slot_layout(replica: Replica, page_tokens: int, *, hybrid_manager: bool = True) -> Layout:
    """Return the groups that vLLM makes with `--block-size page_tokens`."""
    model = replica.model
    if not (hybrid_manager and model.is_hybrid):
        if model.recurrent:
            raise InputError(f"vLLM can't start {model.name} without its hybrid KV cache manager.")
        token_bytes = sum(g.layers * replica.layer_bytes(g) for g in model.kv_groups)
        return Layout((SlotGroup("full", model.layers, page_tokens, page_tokens * token_bytes),))
    token_bytes = max(map(replica.layer_bytes, model.attention_groups))
    pages = ceil(max(map(replica.layer_bytes, model.kv_groups)) / (page_tokens * token_bytes))
    block_tokens = pages * page_tokens
    counts = [group.layers for group in model.kv_groups]
    width = max(counts) if max(counts) < 1.5 * min(counts) else min(counts)
    slot_bytes = width * block_tokens * token_bytes
    groups = []
    for group in model.kv_groups:
        parts = ceil(group.layers / width)
        for part in range(parts):
            layers = len(range(part, group.layers, parts))
            groups.append(
                SlotGroup(group.kind, layers, block_tokens, slot_bytes, group.window_tokens)
            )
    return Layout(tuple(groups))
