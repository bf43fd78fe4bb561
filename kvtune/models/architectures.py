"""Which architectures can be sized, and what their configs leave unsaid."""

import re
from dataclasses import dataclass, field
from typing import Any

from kvtune.errors import InputError
from kvtune.models.config_keys import ConfigKeys


@dataclass(frozen=True)
class Family:
    """How a `model_type` differs from Llama. `defaults` are keys that a saved config may omit."""

    defaults: dict[str, Any] = field(default_factory=dict)
    gated_mlp: bool = True
    gated_attention: bool = False


_TIED = {"tie_word_embeddings": True}
_GEMMA = _TIED | {"head_dim": 256}
_GEMMA_2 = _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2}
_GEMMA_3 = _GEMMA_2 | {
    "sliding_window_pattern": 6,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 262_208,
}
_QWEN_HYBRID = Family({"full_attention_interval": 4}, gated_attention=True)
_LIKE_LLAMA = (
    "deepseek_v2 deepseek_v3 glm4 glm4_moe granite kimi_k2 llama mixtral olmo2 phi3 qwen2 "
    "qwen2_5_vl qwen2_5_vl_text qwen2_moe qwen2_vl qwen2_vl_text qwen3_moe qwen3_vl_moe_text "
    "qwen3_vl_text"
)

FAMILIES = {name: Family() for name in _LIKE_LLAMA.split()} | {
    "cohere": Family(_TIED),
    "cohere2": Family(_TIED | {"sliding_window_pattern": 4}),
    "gemma": Family(_GEMMA),
    "gemma2": Family(_GEMMA_2),
    "gemma3_text": Family(_GEMMA_3),
    "gpt2": Family(_TIED, gated_mlp=False),
    "gpt_neox": Family(gated_mlp=False),
    "gpt_oss": Family({"sliding_window_pattern": 2}),
    "mistral": Family({"num_key_value_heads": 8}),
    "phi": Family(gated_mlp=False),
    "qwen3": Family({"head_dim": 128}),
    "qwen3_5_moe_text": _QWEN_HYBRID,
    "qwen3_5_text": _QWEN_HYBRID,
    "qwen3_next": _QWEN_HYBRID,
    "starcoder2": Family(_TIED, gated_mlp=False),
}

# Each is a pattern of keys, and what a config that sets one of them has.
_UNSIZED = {
    r"^compress_ratios$": "compressed attention layers",
    r"^index_(topk|head_dim|n_heads)$|sparse": "sparse attention",
    r"mamba|ssm|^state_size$|^hybrid_|^attn_type_list$|^linear_attn|^lru_width$|^conv_L_cache$": (
        "recurrent layers of a kind that isn't modelled"
    ),
    r"^attention_chunk_size$": "chunked attention",
    r"^is_encoder_decoder$|cross_attention": "an encoder that its decoder attends to",
    r"^use_bidirectional_attention$": "attention that isn't causal",
    r"^num_kv_shared_layers$|^use_cla$": "layers that share their KV",
    r"^block_configs$|^global_head_dim$|^swa_": "attention shapes that differ by layer",
    r"^multi_query|^num_kv_heads$|^n_head_kv$": "KV heads in a form that isn't read",
}
# Families give these keys different meanings, so an unknown family can't be guessed at.
_UNSIZED_IF_UNKNOWN = {
    r"expert|moe": "experts in a layout that isn't known",
    r"^linear_|^full_attention_interval$": "recurrent layers of a kind that isn't modelled",
}
_HARMLESS_KEYS = {"decoder_sparse_step"}
_DECODER_SUFFIXES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_ENCODER_TYPES = re.compile(r"bert|electra|mpnet|^vit$|clip|siglip|wav2vec")


def check_sizeable(outer: ConfigKeys, text: ConfigKeys, model_type: str) -> None:
    """Refuse a config whose cache doesn't follow the rules that `Model` knows."""
    is_known = model_type in FAMILIES
    keys = [key for key, value in text.values.items() if value and key not in _HARMLESS_KEYS]
    for pattern, feature in (_UNSIZED if is_known else _UNSIZED | _UNSIZED_IF_UNKNOWN).items():
        if key := next((key for key in keys if re.search(pattern, key)), None):
            raise refusal(text, model_type, f"it has {feature} ({key!r})")
    classes = outer.items("architectures", str)
    generates = not classes or any(name.endswith(_DECODER_SUFFIXES) for name in classes)
    if not is_known and (_ENCODER_TYPES.search(model_type) or not generates):
        raise refusal(text, model_type, "it isn't a causal language model, so it has no KV cache")


def refusal(config: ConfigKeys, model_type: str, reason: str) -> InputError:
    return InputError(
        f"{config.source}: can't size the architecture {model_type or 'of this config'}: "
        f"{reason}. Give sizes in tokens, like 2Mtokens, and leave out --model or name a similar "
        "preset (see `kvtune list models`)."
    )
