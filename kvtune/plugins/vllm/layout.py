"""vLLM's KV groups, as the evictor needs them."""

from collections.abc import Mapping
from typing import Any

from kvtune.plugins.core.evictor import KvGroup, Layout

_SPARSE_MANAGERS = {"SlidingWindowManager", "MambaManager"}


def layout_of(block_tokens: int, groups: Mapping[int, tuple[int, Any]]) -> Layout:
    """By its number, each group's tokens in a slot and its `ManagerConfig`."""
    is_sparse = {
        number: any(base.__name__ in _SPARSE_MANAGERS for base in config.manager_cls.__mro__)
        for number, (_, config) in groups.items()
    }
    has_dense = not all(is_sparse.values())
    return Layout(
        block_tokens,
        tuple(
            KvGroup(number.to_bytes(4), slot_tokens, is_sparse[number] and has_dense)
            for number, (slot_tokens, _) in groups.items()
        ),
    )
