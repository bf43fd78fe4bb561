import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvtune.models.catalog import load_model, model_presets
from kvtune.models.kv_bytes import KvFormat
from kvtune.models.kv_groups import KvGroup

PRESETS = {model.name: model for model in model_presets()}


@pytest.mark.parametrize(
    ("name", "cached", "caveats"),
    [
        ("llama-3.1-8b", 131_072, []),
        ("llama-3.1-70b", 327_680, []),
        ("qwen3-32b", 262_144, []),
        ("qwen3-coder-30b-a3b", 98_304, []),
        ("deepseek-v3", 70_272, ["latent_attention"]),
        ("deepseek-v3.2", 61 * (2 * 576 + 132), []),
        ("deepseek-v4-flash", math.ceil(21 * (584 + 132) / 4 + 20 * 584 / 128), []),
        ("gpt-oss-120b", 36_864, []),
        ("gemma-3-27b", 81_920, ["text_model_only"]),
        ("qwen3-next-80b-a3b", 24_576, []),
        ("qwen3-vl-32b", 262_144, ["text_model_only"]),
    ],
)
def test_kv_bytes(name, cached, caveats):
    assert PRESETS[name].kv_bytes_per_token() == cached
    assert [notice.code for notice in PRESETS[name].approximations] == caveats


@pytest.mark.parametrize(
    ("name", "dtype", "tp", "expected"),
    [
        ("llama-3.1-8b", "fp8", 1, 65_536),
        ("llama-3.1-8b", "int8", 1, 65_536),
        ("llama-3.1-8b", "int4", 1, 32_768),
        ("llama-3.1-70b", "bf16", 8, 327_680),
        ("llama-3.1-70b", "bf16", 16, 2 * 327_680),
        ("qwen3-coder-30b-a3b", "fp8", 8, 98_304),
        ("deepseek-v3", "bf16", 8, 8 * 70_272),
    ],
)
def test_dtype_and_replication(name, dtype, tp, expected):
    assert PRESETS[name].kv_bytes_per_token(dtype, tp) == expected


def test_active_weights():
    assert PRESETS["llama-3.1-8b"].active_weights == 6_979_321_856
    assert PRESETS["qwen3-coder-30b-a3b"].active_weights == 2_730_491_904


def test_active_weights_with_latent_attention_and_a_shared_expert():
    attention = 7168 * 1536 + 1536 * 128 * 192 + 7168 * 576 + 512 * 128 * 256 + 128 * 128 * 7168
    mlp = 3 * 7168 * 18_432
    moe = 9 * 3 * 7168 * 2048 + 7168 * 256
    assert PRESETS["deepseek-v3"].active_weights == 61 * attention + 3 * mlp + 58 * moe


def test_active_weights_with_recurrent_layers():
    attention = 2048 * (2 * 4096 + 2 * 512) + 4096 * 2048
    recurrent = 2048 * (2 * 2048 + 2 * 4096 + 64) + 4096 * 2048
    moe = 11 * 3 * 2048 * 512 + 2048 * 512
    expected = 12 * attention + 36 * recurrent + 48 * moe
    assert PRESETS["qwen3-next-80b-a3b"].active_weights == expected


@pytest.mark.parametrize(
    ("name", "published_weights"),
    [
        ("llama-3.1-8b", 8.03e9),
        ("llama-3.1-70b", 70.6e9),
        ("qwen3-32b", 32.8e9),
        ("qwen3-coder-30b-a3b", 30.5e9),
        ("qwen3-next-80b-a3b", 80e9),
        ("gemma-3-27b", 27e9),
    ],
)
def test_plain_weights_take_two_bytes_each(name, published_weights):
    assert PRESETS[name].weight_bytes == pytest.approx(2 * published_weights, rel=0.005)


def test_quantized_weights():
    assert PRESETS["deepseek-v3"].weight_bytes == pytest.approx(671e9, rel=0.005)
    experts = 36 * 128 * 3 * 2880 * 2880
    others = 36 * 2880 * (4096 + 512 + 512 + 4096 + 128) + 2 * 201_088 * 2880
    assert PRESETS["gpt-oss-120b"].weight_bytes == experts * 17 // 32 + 2 * others


def test_the_worked_example_is_exact():
    flops = PRESETS["llama-3.1-8b"].prefill_flops(8192)
    assert type(flops) is int
    assert flops == 131_943_542_816_768


ATTENTION_FLOPS_AT_POSITION = {
    "llama-3.1-8b": lambda p: 4 * 32 * 32 * 128 * p,
    "gpt-oss-120b": lambda p: 4 * 64 * 64 * (18 * p + 18 * min(p, 128)),
    "gemma-3-27b": lambda p: 4 * 32 * 128 * (10 * p + 52 * min(p, 1024)),
    "deepseek-v3": lambda p: 61 * 128 * (2 * 192 + 2 * 128) * p,
    "qwen3-next-80b-a3b": lambda p: 4 * 12 * 16 * 256 * p + 36 * 6 * 32 * 128 * 128,
    "llama-4-scout": lambda p: 4 * 40 * 128 * (12 * p + 36 * ((p - 1) % 8192 + 1)),
    "nemotron-3-nano": lambda p: 6 * 4 * 32 * 128 * p + 23 * 4 * 64 * 64 * 128,
    "glm-5.2": lambda p: 78 * 2 * 64 * (576 + 512) * min(p, 2048) + 21 * 2 * 32 * 128 * p,
    "deepseek-v4-flash": lambda p: (
        4 * 64 * 512 * (43 * min(p, 128) + 21 * min(p // 4, 512) + 20 * (p // 128))
        + 21 * 2 * 64 * 128 * (p // 4)
    ),
}


@pytest.mark.parametrize("name", ATTENTION_FLOPS_AT_POSITION)
@pytest.mark.parametrize("tokens", [0, 1, 127, 128, 129, 1024, 3000, 17_000])
def test_flops_are_the_sum_over_positions(name, tokens):
    model = PRESETS[name]
    attention = sum(map(ATTENTION_FLOPS_AT_POSITION[name], range(1, tokens + 1)))
    assert model.attention_flops(tokens) == attention
    assert model.prefill_flops(tokens) == attention + 2 * model.active_weights * tokens


def test_groups_with_different_windows_add_up():
    groups = (KvGroup("full", 2), KvGroup("windowed", 3, 10), KvGroup("windowed", 5, 100))
    model = replace(PRESETS["llama-3.1-8b"], kv_groups=groups)
    layer_bytes = 8 * 2 * 128 * 2
    seen = [2 * p + 3 * min(p, 10) + 5 * min(p, 100) for p in range(201)]
    assert model.kv_bytes_per_token() == 2 * layer_bytes
    assert model.attention_flops(200) == 4 * 32 * 128 * sum(seen)
    reads = model.decode_kv_bytes(np.arange(201), KvFormat("bf16"))
    assert reads.tolist() == [tokens * layer_bytes for tokens in seen]


def test_sparse_layers_read_every_index_key_and_the_selected_latents():
    reads = PRESETS["deepseek-v3.2"].decode_kv_bytes(np.array([100_000]), KvFormat("fp8"))
    assert reads.tolist() == [61 * (2048 * 656 + 100_000 * 132)]


def test_recurrent_layers_read_no_kv():
    reads = PRESETS["qwen3-next-80b-a3b"].decode_kv_bytes(np.array([1000]), KvFormat("bf16"))
    assert reads.tolist() == [1000 * 12 * 2 * 2 * 256 * 2]


@given(st.sampled_from(sorted(PRESETS)), st.lists(st.integers(0, 2**31 - 1), max_size=5))
def test_arrays_agree_with_exact_integers(name, lengths):
    model = PRESETS[name]
    flops = model.prefill_flops(np.array(lengths, np.int32))
    assert flops.dtype == np.float64
    assert flops.tolist() == pytest.approx([model.prefill_flops(n) for n in lengths], rel=1e-12)


def test_a_numpy_scalar_does_not_overflow():
    tokens = 2_000_000_000
    expected = 2 * 32 * 32 * 128 * tokens * (tokens + 1)
    assert load_model("llama-3.1-8b").attention_flops(np.int32(tokens)) == expected
