"""How an engine lays out the cache of a model whose layers don't all keep every token."""

from dataclasses import dataclass

from kvtune.models.kv_groups import KvKind


@dataclass(frozen=True)
class SlotGroup:
    """Layers that are allocated and evicted together. A slot holds one block of theirs."""

    kind: KvKind
    layers: int
    block_tokens: int  # of a recurrent group: between the points at which it can keep its state
    slot_bytes: int  # summed over ranks, with its padding
    window_tokens: int = 0  # or the chunk of a chunked group
    pool_ratio: float | None = None  # a pool of its own, in bytes per byte of the full groups' pool


@dataclass(frozen=True)
class Layout:
    """Groups are in the engine's order."""

    groups: tuple[SlotGroup, ...]
    checkpoints_in_step: bool = True  # its kernels can keep a state from inside a prefill step
