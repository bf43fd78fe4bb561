from dataclasses import replace

import pytest

from kvtune.cache.layout import SlotGroup
from kvtune.engines.sglang.layout import pool_layout
from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.kv_groups import KvGroup
from kvtune.models.replica import Replica
from kvtune.units import GB, GIB

QWEN = "qwen3-next-80b-a3b"
QWEN_STATE_BYTES = 77_266_944  # SGLang 1.0.1's mamba_cache_per_req


def pool_slots(layout, total_bytes):
    """SGLang's own rounding can cost a pool one more slot."""
    shares = [group.pool_ratio or 1.0 for group in layout.groups]
    return tuple(
        int(total_bytes * share / sum(shares) // group.slot_bytes)
        for share, group in zip(shares, layout.groups, strict=True)
    )


def replica_of(model, gpu="b200", **options):
    return Replica(load_model(model), load_gpu(gpu), **options)


def with_groups(*groups):
    """Layers of 8 KV heads of 128, as Llama 4 Scout has: 4,096 bytes a token."""
    replica = replica_of("llama-3.1-8b")
    return replace(replica, checkpoint=replace(replica.model, kv_groups=groups))


SCOUT = with_groups(KvGroup("chunked", 36, 8192), KvGroup("full", 12))


# Tokens from SGLang 1.0.1's HybridSWAPoolConfigurator, for 8 GiB and pages of 64.
@pytest.mark.parametrize(
    ("replica", "ratios", "full_tokens", "window_tokens"),
    [
        (replica_of("gemma-3-27b"), {}, 20_288, 16_192),
        (replica_of("gpt-oss-120b", "h100"), {}, 129_408, 103_488),
        (replica_of("gpt-oss-120b"), {"swa_ratio": 0.1}, 211_776, 21_120),
        (SCOUT, {}, 51_392, 41_088),
    ],
)
def test_pools_have_the_sizes_that_sglang_gives_them(replica, ratios, full_tokens, window_tokens):
    full, window = pool_slots(pool_layout(replica, 64, **ratios), 8 * GIB)
    assert full * 64 == full_tokens
    assert window * 64 - window_tokens in (0, 64)


def test_a_chunk_is_kept_as_a_window():
    window = pool_layout(SCOUT, 16).groups[1]
    assert window == SlotGroup("windowed", 36, 16, 16 * 36 * 4096, 8192, pytest.approx(0.8 * 3))


def test_dram_pays_for_the_window_pool_too():
    # 100 GB / ((10 + 0.8 x 52) layers x 8,192 bytes)
    layout = pool_layout(replica_of("gemma-3-27b"), 1)
    assert pool_slots(layout, 100 * GB) == (236_570, 189_256)


@pytest.mark.parametrize("gpu", ["h100", "h200", "mi300x"])
def test_gemma_3_has_no_window_pool_on_some_default_back_ends(gpu):
    layout = pool_layout(replica_of("gemma-3-27b", gpu), 1)
    assert layout.groups == (SlotGroup("full", 62, 1, 507_904),)


@pytest.mark.parametrize("group", [KvGroup("full", 32), KvGroup("windowed", 32, 4096)])
def test_layers_of_one_kind_share_one_pool(group):
    assert pool_layout(with_groups(group), 64).groups == (SlotGroup("full", 32, 64, 64 * 131_072),)


@pytest.mark.parametrize(("page_tokens", "grid_tokens"), [(1, 64), (64, 64), (512, 512)])
def test_states_are_float32_and_lie_on_the_kernels_grid(page_tokens, grid_tokens):
    assert pool_layout(replica_of(QWEN), page_tokens).groups == (
        SlotGroup("full", 12, page_tokens, page_tokens * 12 * 2 * 2 * 256 * 2),
        SlotGroup("recurrent", 36, grid_tokens, QWEN_STATE_BYTES, pool_ratio=0.9),
    )


def test_states_take_their_share_of_memory():
    # A fifth of 100 GB for states, and the rest at 24,576 bytes a token.
    layout = pool_layout(replica_of(QWEN), 1, mamba_ratio=0.25)
    assert pool_slots(layout, 100 * GB) == (3_255_208, 258)


def test_ranks_copy_kv_heads_but_divide_states():
    full, states = pool_layout(replica_of(QWEN, tp=4), 1).groups
    assert (full.slot_bytes, states.slot_bytes) == (2 * 24_576, QWEN_STATE_BYTES)


@pytest.mark.parametrize(
    ("page_tokens", "ratios", "message"),
    [
        (64, {"swa_ratio": 0}, "window ratio"),
        (64, {"swa_ratio": 1.5}, "window ratio"),
        (64, {"mamba_ratio": 0}, "state ratio"),
        (48, {}, "multiple of 64"),
    ],
)
def test_settings_that_sglang_cannot_start_with_are_refused(page_tokens, ratios, message):
    with pytest.raises(InputError, match=message):
        pool_layout(replica_of(QWEN), page_tokens, **ratios)
