"""Which architectures can be sized, and what their configs leave unsaid."""

import re
from dataclasses import dataclass, field
from typing import Any

from kvtune.errors import InputError
from kvtune.models.checkpoint.config_keys import ConfigKeys

DESCRIPTION_REMEDY = (
    "State its sizes in a file and give that, like --model mine.toml. It needs these keys: "
    "layers = 32, hidden_size = 4096, vocab_size = 128256, parameters = 8e9 and "
    "attention = { query_heads = 32, kv_heads = 8, head_size = 128 }, one a line. "
    "docs/models.md has those for experts, windows, latents and recurrent layers."
)


@dataclass(frozen=True)
class Family:
    """How a `model_type` differs from Llama."""

    defaults: dict[str, Any] = field(default_factory=dict)  # keys that a saved config may omit
    aliases: dict[str, str] = field(default_factory=dict)  # the usual key, and this family's own
    modules: dict[str, str] = field(default_factory=dict)  # the same for parts of modules' names
    features: str = ""  # the keys of `_FEATURE_KEYS` that are read for it
    gated_mlp: bool = True
    unquantized: str = ""  # modules that stay in bf16 whatever the config lists


_TIED = {"tie_word_embeddings": True}
_GEMMA = _TIED | {"head_dim": 256}
_GEMMA_2 = _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2}
_GEMMA_3 = _GEMMA_2 | {
    "sliding_window_pattern": 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262_208,
}
_GEMMA_4 = Family(
    _GEMMA | {"sliding_window": 512, "sliding_window_pattern": 6, "global_head_dim": 512},
    {"num_experts_per_tok": "top_k_experts"},
    {"mlp.experts": "experts"},
    "shared_kv layer_shapes",
)
_QWEN_MODULES = {"shared_experts": "shared_expert"}
_QWEN_MOE = Family(modules=_QWEN_MODULES)
_QWEN_HYBRID = {"full_attention_interval": 4, "attn_output_gate": True}
_QWEN_3_5 = Family(
    _QWEN_HYBRID, {"mamba_ssm_cache_dtype": "mamba_ssm_dtype"}, _QWEN_MODULES, "state"
)
_MIXTRAL_MODULES = {
    "mlp.experts.0.gate_proj": "block_sparse_moe.experts.0.w1",
    "mlp.experts.0.down_proj": "block_sparse_moe.experts.0.w2",
    "mlp.experts.0.up_proj": "block_sparse_moe.experts.0.w3",
    "mlp.shared_experts": "block_sparse_moe.shared_experts",
}
_SPARSE_LATENT = Family(features="sparse")
_DEEPSEEK_4_MODULES = {"self_attn": "attn", "mlp": "ffn"}
_MINIMAX_3 = Family(
    aliases={
        "moe_intermediate_size": "intermediate_size",
        "intermediate_size": "dense_intermediate_size",
    },
    modules=_MIXTRAL_MODULES,
    features="sparse",
)
_MIMO_2 = Family(
    aliases={"sliding_window": "sliding_window_size"}, features="state chunks layer_shapes"
)
_STEP = Family(
    aliases={
        "num_key_value_heads": "num_attention_groups",
        "num_experts": "moe_num_experts",
        "num_experts_per_tok": "moe_top_k",
        "shared_expert_intermediate_size": "share_expert_dim",
    },
    modules={"mlp.experts.0": "moe", "mlp.shared_experts": "share_expert"},
    features="layer_shapes",
)
_NEMOTRON_H = Family(
    {"mamba_ssm_cache_dtype": "float32", "head_dim": 128},
    {"shared_expert_intermediate_size": "moe_shared_expert_intermediate_size"},
    {"self_attn": "mixer", "mlp": "mixer"},
    "state layer_shapes",
    gated_mlp=False,
)
_LIKE_LLAMA = (
    "deepseek_v2 deepseek_v3 glm4 glm4_moe glm4_moe_lite glm4v_moe_text granite kimi_k2 llama mimo "
    "ministral3 olmo2 olmo3 phi3 qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_vl qwen2_vl_text "
    "qwen3_moe qwen3_vl_moe_text qwen3_vl_text"
)

FAMILIES = {name: Family() for name in _LIKE_LLAMA.split()} | {
    "cohere": Family(_TIED),
    "cohere2": Family(_TIED | {"sliding_window_pattern": 4}),
    "deepseek_ref": Family(modules=_DEEPSEEK_4_MODULES, features="sparse compressed"),
    "deepseek_v32": _SPARSE_LATENT,
    "deepseek_v4": Family({"expert_dtype": "fp4"}, {}, _DEEPSEEK_4_MODULES, "sparse compressed"),
    "gemma": Family(_GEMMA),
    "gemma2": Family(_GEMMA_2),
    "gemma3_text": Family(_GEMMA_3),
    "gemma4_text": _GEMMA_4,
    "gemma4_unified_text": _GEMMA_4,
    "glm_moe_dsa": _SPARSE_LATENT,
    "gpt2": Family(
        _TIED,
        {"num_hidden_layers": "n_layer", "hidden_size": "n_embd", "num_attention_heads": "n_head"},
        gated_mlp=False,
    ),
    "gpt_neox": Family(gated_mlp=False),
    "gpt_oss": Family({"sliding_window_pattern": 2}),
    "kimi_linear": Family(
        aliases={
            "num_experts_per_tok": "num_experts_per_token",
            "n_shared_experts": "num_shared_experts",
            "moe_latent_size": "routed_expert_hidden_size",
            "attn_output_gate": "mla_use_output_gate",
        },
        modules=_MIXTRAL_MODULES,
        features="state",
        unquantized="fc1_latent_proj fc2_latent_proj",
    ),
    "llama4_text": Family(
        {"attention_chunk_size": 8192, "no_rope_layer_interval": 4, "n_shared_experts": 1},
        {
            "moe_intermediate_size": "intermediate_size",
            "intermediate_size": "intermediate_size_mlp",
            "decoder_sparse_step": "interleave_moe_layer_step",
        },
        {"mlp": "feed_forward"} | _QWEN_MODULES,
        "chunks",
    ),
    "mimo_v2": _MIMO_2,
    "mimo_v2_flash": _MIMO_2,
    "minimax_m2": Family(modules=_MIXTRAL_MODULES, features="state"),
    "minimax_m3": _MINIMAX_3,
    "minimax_m3_vl": _MINIMAX_3,
    "minimax_m3_vl_text": _MINIMAX_3,
    "mistral": Family({"num_key_value_heads": 8}),
    "mixtral": Family(modules=_MIXTRAL_MODULES),
    "nemotron-nas": Family(features="layer_shapes"),
    "nemotron_h": _NEMOTRON_H,
    "phi": Family(gated_mlp=False),
    "qwen2_moe": _QWEN_MOE,
    "qwen3": Family({"head_dim": 128}),
    "qwen3_5_moe_text": _QWEN_3_5,
    "qwen3_5_text": _QWEN_3_5,
    "qwen3_next": Family(_QWEN_HYBRID, modules=_QWEN_MODULES),
    "starcoder2": Family(_TIED, gated_mlp=False),
    "step3p5": _STEP,
    "step3p7": _STEP,
}

# Each is a pattern of keys, and what a config that sets one of them has.
_FEATURE_KEYS = {
    "compressed": (r"^compress_ratios$", "compressed attention layers"),
    "sparse": (r"^index_(topk|head_dim|n_heads)$|sparse|^dsa_config$", "sparse attention"),
    "state": (
        r"mamba|ssm|^state_size$|^hybrid_|^attn_type_list$|^linear_attn|^lru_width$|^conv_L_cache$",
        "recurrent layers of a kind that isn't modelled",
    ),
    "chunks": (r"^attention_chunk_size$", "chunked attention"),
    "encoder": (r"^is_encoder_decoder$|cross_attention", "an encoder that its decoder attends to"),
    "shared_kv": (r"^num_kv_shared_layers$|^use_cla$", "layers that share their KV"),
    "layer_shapes": (
        r"^block_configs$|^global_head_dim$|^swa_|^per_layer_config$|^attention_other_setting$",
        "attention shapes that differ by layer",
    ),
    "kv_heads": (r"^multi_query|^num_kv_heads$|^n_head_kv$", "KV heads in a form that isn't read"),
}
# Families give these keys different meanings, so an unknown family can't be guessed at.
_KEYS_OF_KNOWN_FAMILIES = (
    (r"expert|moe", "experts in a layout that isn't known"),
    (r"^linear_|^full_attention_interval$", "recurrent layers of a kind that isn't modelled"),
    (r"^v_head_dim$|^kv_lora_rank$", "keys and values that may differ in size"),
)
_HARMLESS_KEYS = {"decoder_sparse_step"}
_DECODER_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_ENCODER_TYPES = re.compile(r"bert|electra|mpnet|^vit$|clip|siglip|wav2vec")


def check_sizeable(outer: ConfigKeys, text: ConfigKeys, model_type: str) -> None:
    """Refuse a config whose cache doesn't follow the rules that are known for its family."""
    family = FAMILIES.get(model_type)
    read = family.features.split() if family else []
    unread = [keys for feature, keys in _FEATURE_KEYS.items() if feature not in read]
    keys = [key for key, value in text.values.items() if value and key not in _HARMLESS_KEYS]
    for pattern, feature in unread if family else (*unread, *_KEYS_OF_KNOWN_FAMILIES):
        if key := next((key for key in keys if re.search(pattern, key)), None):
            raise refusal(text, model_type, f"it has {feature} ({key!r})")
    classes = outer.items("architectures", str)
    generates = not classes or any(name.endswith(_DECODER_SUFFIXES) for name in classes)
    is_encoder = not family and (_ENCODER_TYPES.search(model_type) or not generates)
    if is_encoder or text.values.get("use_bidirectional_attention") in (True, "all"):
        raise refusal(text, model_type, "it isn't a causal language model, so it has no KV cache")


def refusal(config: ConfigKeys, model_type: str, reason: str) -> InputError:
    return InputError(
        f"{config.source}: can't size the architecture {model_type or 'of this config'}: "
        f"{reason}. {DESCRIPTION_REMEDY}"
    )
