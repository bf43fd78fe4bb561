import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.checkpoint.config_keys import ConfigKeys
from kvtune.models.checkpoint.hf_config import parse_config

SMALL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 128,
    "vocab_size": 100,
}
SMALL_MATRIX_WEIGHTS = 4 * (2 * 64 * 64 + 2 * 64 * 16 + 3 * 64 * 128)


def parse(**changes):
    return parse_config(ConfigKeys(SMALL | changes, "small.json"), "small")


def codes(model):
    return [notice.code for notice in model.approximations]


def test_head_dim_wins_over_hidden_size_by_heads():
    shape = {"num_hidden_layers": 36, "hidden_size": 2560, "num_attention_heads": 32}
    assert parse(**shape, num_key_value_heads=8, head_dim=128).kv_bytes_per_token() == 147_456
    assert parse(**shape, num_key_value_heads=8, head_dim=None).kv_bytes_per_token() == 92_160


def test_gpt2_has_its_own_spelling_and_no_gate():
    keys = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50_257}
    model = parse_config(ConfigKeys(keys, "gpt2.json"), "gpt2")
    assert model.kv_bytes_per_token() == 12 * 768 * 2 * 2
    assert model.weight_bytes == 2 * (12 * 12 * 768 * 768 + 50_257 * 768)


@pytest.mark.parametrize(
    ("changes", "full", "windowed"),
    [
        ({"model_type": "mistral"}, 0, 4),
        ({"model_type": "phi3", "max_position_embeddings": 16}, 4, 0),
        ({"model_type": "gemma2"}, 2, 2),
        ({"model_type": "qwen2", "use_sliding_window": False, "max_window_layers": 3}, 4, 0),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 3}, 3, 1),
        ({"layer_types": ["full_attention"] + 3 * ["sliding_attention"]}, 1, 3),
    ],
)
def test_which_layers_are_windowed(changes, full, windowed):
    model = parse(sliding_window=32, **changes)
    assert (model.layers_of("full"), model.layers_of("windowed")) == (full, windowed)


def test_a_model_with_only_windowed_layers_counts_them_all():
    model = parse(model_type="mistral", sliding_window=32)
    assert model.kv_bytes_per_token() == 4 * 2 * 8 * 2 * 2
    assert (model.is_hybrid, codes(model)) == (True, [])


def test_dense_layers_among_expert_layers():
    model = parse(num_experts=4, num_experts_per_tok=2, decoder_sparse_step=2, mlp_only_layers=[3])
    assert (model.experts.layers, model.mlp_layers) == (1, 3)
    assert model.active_weights == SMALL_MATRIX_WEIGHTS + 3 * 64 * 128 + 64 * 4


def test_latent_attention_without_query_compression():
    model = parse(kv_lora_rank=16, qk_rope_head_dim=4, qk_nope_head_dim=8, v_head_dim=6)
    attention = 64 * 8 * 12 + 64 * 20 + 16 * 8 * 14 + 8 * 6 * 64
    assert model.active_weights == 4 * (attention + 3 * 64 * 128)


@pytest.mark.parametrize(
    ("method", "options", "bits"),
    [
        ("fp8", {}, 8),
        ("awq", {"bits": 4, "group_size": 128}, 4.125),
        ("gptq", {"bits": 8, "group_size": -1}, 8),
        ("bitsandbytes", {"load_in_4bit": True}, 4.5),
        ("modelopt", {"quant_algo": "NVFP4"}, 4.5),
        ("compressed-tensors", {"config_groups": {"a": {"weights": {"num_bits": 8}}}}, 8),
        ("novel", {}, 16),
    ],
)
def test_quantization_shrinks_all_but_the_embeddings(method, options, bits):
    model = parse(quantization_config={"quant_method": method} | options)
    assert model.weight_bytes == SMALL_MATRIX_WEIGHTS * bits / 8 + 2 * 2 * 100 * 64
    assert codes(model) == (["unknown_quantization"] if bits == 16 else [])


MLP, ATTENTION = 3 * 64 * 128, 2 * 64 * 64 + 2 * 64 * 16


@pytest.mark.parametrize(
    ("patterns", "plain_weights"),
    [
        (["model.layers.1.mlp.up_proj"], 64 * 128),
        (["language_model.model.layers.1*"], MLP + ATTENTION),
        (["model.layers.*.self_attn"], 4 * ATTENTION),
        (["re:model\\.layers\\.[01]\\.mlp"], 2 * MLP),
        (["gate", "vision_tower.layers.0.mlp", "mtp.layers.0*"], 0),
    ],
)
def test_ignored_modules_stay_at_16_bits(patterns, plain_weights):
    model = parse(quantization_config={"quant_algo": "FP8", "exclude_modules": patterns})
    assert model.weight_bytes == SMALL_MATRIX_WEIGHTS + plain_weights + 2 * 2 * 100 * 64


def test_the_separate_quantization_file_counts_beside_a_config(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMALL))
    stored = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(stored))
    for path in (tmp_path, tmp_path / "config.json"):
        model = load_model(str(path))
        assert (model.weight_dtype, model.kv_bytes_per_token()) == ("fp8", 4 * 2 * 2 * 8)


def test_layers_that_share_kv_keep_none():
    kinds = 2 * ["sliding_attention", "full_attention"]
    model = parse(model_type="gemma4_text", layer_types=kinds, num_kv_shared_layers=2)
    assert (model.layers, model.kv_bytes_per_token()) == (4, 2 * 2 * 512 * 2)
    assert model.attention_flops(1) == 2 * 4 * 8 * (256 + 512)


def test_an_unknown_but_plain_decoder_is_sized_with_a_warning():
    model = parse(model_type="novel", architectures=["NovelForCausalLM"])
    assert model.active_weights == SMALL_MATRIX_WEIGHTS
    assert codes(model) == ["unknown_architecture"]


@pytest.mark.parametrize(
    ("model_type", "changes", "reason"),
    [
        ("novel", {"index_topk": 2048}, "sparse attention"),
        ("jamba", {"mamba_d_state": 16}, "recurrent layers"),
        ("nemotron_h", {"hybrid_override_pattern": "E-X*"}, "type 'X'"),
        ("novel", {"attention_chunk_size": 8192}, "chunked attention"),
        ("gemma3n_text", {"num_kv_shared_layers": 2}, "share their KV"),
        ("falcon", {"multi_query": True}, "KV heads"),
        ("lfm2", {"layer_types": 2 * ["conv", "full_attention"]}, "'conv'"),
        ("minimax", {"layer_types": 2 * ["linear_attention", "full_attention"]}, "'linear_att"),
        ("bert", {}, "no KV cache"),
        ("novel", {"architectures": ["NovelForMaskedLM"]}, "no KV cache"),
        ("t5", {"is_encoder_decoder": True}, "an encoder"),
        ("novel", {"moe_num_experts": 64}, "experts"),
        ("novel", {"sliding_window": 32}, "which layers"),
        ("novel", {"v_head_dim": 4}, "differ in size"),
    ],
)
def test_refusals_name_the_architecture(model_type, changes, reason):
    with pytest.raises(
        InputError, match=f"small.json: can't size .* {model_type}: .*{reason}.*toml"
    ):
        parse(model_type=model_type, **changes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_hidden_layers": None}, "'num_hidden_layers' is missing"),
        ({"hidden_size": 0}, "'hidden_size' is 0"),
        ({"hidden_size": "64"}, "must be a whole number"),
        ({"head_dim": 7.5}, "'head_dim' is 7.5"),
        ({"num_attention_heads": True}, "'num_attention_heads' is true"),
        ({"num_key_value_heads": 3}, "can't share 3 KV heads"),
        ({"hidden_size": 65}, "'head_dim' is missing"),
        ({"layer_types": ["full_attention"]}, "lists 1 layers, but there are 4"),
        ({"layer_types": 4 * ["sliding_attention"]}, "'sliding_window' is missing"),
        ({"num_experts": 4, "num_experts_per_tok": 5}, "from 1 to 4"),
        ({"num_experts_per_tok": 2}, "experts' is missing"),
        ({"text_config": []}, "must be an object"),
    ],
)
def test_nonsense_is_refused(changes, cause):
    with pytest.raises(InputError, match=f"small.json: .*{cause}"):
        parse(**changes)


KEYS = [*SMALL, "architectures", "layer_types", "quantization_config", "sliding_window"]
KEYS += ["full_attention_interval", "kv_lora_rank", "num_experts", "text_config"]
KEYS += ["block_configs", "moe_layer_freq", "num_kv_shared_layers", "per_layer_config"]
VALUES = ["null", "true", "-1", "0", "2", "1e99", "NaN", '"x"', "[]", "[[1]]", '{"a": 1}']


@given(
    st.sampled_from(["llama", "gemma4_text", "nemotron-nas"]),
    st.dictionaries(st.sampled_from(KEYS), st.sampled_from(VALUES).map(json.loads), max_size=2),
)
def test_a_damaged_config_is_refused_or_has_positive_costs(model_type, changes):
    try:
        model = parse(**({"model_type": model_type} | changes))
    except InputError:
        return
    assert min(model.kv_bytes_per_token(), model.weight_bytes, model.attention_flops(1)) > 0
