"""How SGLang 1.0.1 divides memory between fixed pools: full KV, windows and recurrent states."""

import math
from dataclasses import replace

from kvtune.cache.layout import Layout, SlotGroup
from kvtune.errors import InputError
from kvtune.models.kv_groups import KvGroup
from kvtune.models.replica import Replica

DEFAULT_SWA_RATIO = 0.8  # --swa-full-tokens-ratio: window tokens per full token
DEFAULT_MAMBA_RATIO = 0.9  # --mamba-full-memory-ratio: bytes of states per byte of KV

# A prefill kernel can save a state only between its chunks.
_DELTA_RULE_CHUNK_TOKENS, _MAMBA2_CHUNK_TOKENS = 64, 128
_GEMMA_3_VOCAB_SIZE = 262_208


def pool_layout(
    replica: Replica,
    page_tokens: int,
    *,
    swa_ratio: float = DEFAULT_SWA_RATIO,
    mamba_ratio: float = DEFAULT_MAMBA_RATIO,
) -> Layout:
    """Return the pools that SGLang makes with `--page-size page_tokens`, the full one first.

    It treats a chunked layer as one whose window is the chunk. HiCache's DRAM is divided as HBM is.
    """
    if not 0 < swa_ratio <= 1:
        raise InputError(f"SGLang's window ratio must be above 0 and at most 1, not {swa_ratio:g}.")
    if not 0 < mamba_ratio < math.inf:
        raise InputError(f"SGLang's state ratio must be a number above 0, not {mamba_ratio:g}.")
    attention = replica.model.attention_groups
    if any(group.compress_ratio for group in attention):
        raise InputError(
            f"SGLang gives {replica.model.name} pools of a kind that kvtune doesn't simulate. "
            "Use --engine vllm."
        )
    local = [group for group in attention if group.kind != "full"]
    if len(local) == len(attention) or not _has_window_pool(replica):
        local = []
    full = _pages(replica, [group for group in attention if group not in local], page_tokens)
    pools, kv_bytes_per_full_byte = [full], 1.0
    if local:
        pages = _pages(replica, local, page_tokens)
        ratio = swa_ratio * pages.slot_bytes / full.slot_bytes
        window = replica.model.longest_window_tokens
        pools.append(replace(pages, kind="windowed", window_tokens=window, pool_ratio=ratio))
        kv_bytes_per_full_byte += ratio
    for group in replica.model.kv_groups:
        if not group.is_attention:
            pools.append(_states(replica, group, page_tokens, mamba_ratio * kv_bytes_per_full_byte))
    return Layout(tuple(pools))


def _has_window_pool(replica: Replica) -> bool:
    is_gemma_3 = replica.model.vocab_size == _GEMMA_3_VOCAB_SIZE
    has_fa3_or_aiter = replica.gpu.architecture == "hopper" or replica.gpu.is_amd
    return not (is_gemma_3 and has_fa3_or_aiter)


def _pages(replica: Replica, groups: list[KvGroup], page_tokens: int) -> SlotGroup:
    token_bytes = sum(group.layers * replica.layer_bytes(group) for group in groups)
    layers = sum(group.layers for group in groups)
    return SlotGroup("full", layers, page_tokens, page_tokens * token_bytes)


def _states(replica: Replica, group: KvGroup, page_tokens: int, pool_ratio: float) -> SlotGroup:
    is_mamba2 = replica.model.recurrent and replica.model.recurrent.rule == "mamba2"
    chunk_tokens = _MAMBA2_CHUNK_TOKENS if is_mamba2 else _DELTA_RULE_CHUNK_TOKENS
    grid_tokens = max(chunk_tokens, page_tokens)
    if grid_tokens % min(chunk_tokens, page_tokens):
        raise InputError(
            f"SGLang can't cache the states of {replica.model.name} with pages of {page_tokens} "
            f"tokens. Use a divisor or a multiple of {chunk_tokens}."
        )
    # SGLang's default, whatever the type of the weights.
    state_bytes = replace(replica, state_dtype="float32").layer_bytes(group)
    slot_bytes = group.layers * state_bytes
    return SlotGroup("recurrent", group.layers, grid_tokens, slot_bytes, pool_ratio=pool_ratio)
