"""From a Hugging Face config.json to a Model."""

from collections import Counter

from kvtune.models.architectures import FAMILIES, Family, check_sizeable, refusal
from kvtune.models.config_keys import ConfigKeys
from kvtune.models.kv_groups import KvGroup, KvKind
from kvtune.models.layers import DeltaNet, Experts, LatentAttention, Quantization
from kvtune.models.model import Model
from kvtune.models.quantization import parse_quantization
from kvtune.records.common import Notice

_FULL, _WINDOWED, _RECURRENT = "full_attention", "sliding_attention", "linear_attention"
_KV_KINDS: dict[str, KvKind] = {_WINDOWED: "windowed", _RECURRENT: "recurrent", _FULL: "full"}
_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_MOST_LAYERS_OR_HEADS = 4096


def parse_config(outer: ConfigKeys, name: str) -> Model:
    """Build the model that a config describes, or refuse it."""
    section = next(filter(outer.has, _TEXT_SECTIONS), None)
    text = outer.section(section) if section else outer
    model_type = text.text("model_type") or outer.text("model_type")
    check_sizeable(outer, text, model_type)
    family = FAMILIES.get(model_type, Family())
    config = ConfigKeys(family.defaults | text.values, text.source)

    layers = config.count("num_hidden_layers", "n_layer", most=_MOST_LAYERS_OR_HEADS)
    kinds = _layer_kinds(config, model_type, layers)
    hidden_size = config.count("hidden_size", "n_embd")
    query_heads = config.count("num_attention_heads", "n_head", most=_MOST_LAYERS_OR_HEADS)
    latent = _latent(config)
    head_size = _head_size(config, hidden_size, query_heads, latent)
    if not latent and config.count("v_head_dim", default=head_size) != head_size:
        raise refusal(config, model_type, "its keys and values differ in size ('v_head_dim')")
    experts = _experts(config, layers)
    has_mlp = not experts or experts.layers < layers
    quantization, weight_notices = _quantization(outer, text, name)
    return Model(
        name=name,
        hidden_size=hidden_size,
        vocab_size=config.count("vocab_size"),
        tied_embeddings=config.flag("tie_word_embeddings", outer.flag("tie_word_embeddings")),
        kv_groups=_kv_groups(config, kinds),
        query_heads=query_heads,
        kv_heads=1 if latent else _kv_heads(config, query_heads),
        head_size=head_size,
        gated_attention=config.flag("attn_output_gate", family.gated_attention),
        latent=latent,
        recurrent=_delta_net(config) if kinds[_RECURRENT] else None,
        mlp_width=_mlp_width(config, model_type, hidden_size) if has_mlp else 0,
        gated_mlp=family.gated_mlp,
        experts=experts,
        quantization=quantization,
        multimodal=bool(section) or outer.has("vision_config"),
        assumptions=(*_family_notices(model_type, name), *weight_notices),
    )


def _kv_groups(config: ConfigKeys, kinds: Counter[str]) -> tuple[KvGroup, ...]:
    return tuple(
        KvGroup(kind, kinds[name], config.count("sliding_window") if name == _WINDOWED else 0)
        for name, kind in _KV_KINDS.items()
        if kinds[name]
    )


def _layer_kinds(config: ConfigKeys, model_type: str, layers: int) -> Counter[str]:
    kinds = Counter(config.items("layer_types", str)) or _implied_kinds(config, model_type, layers)
    has_delta_net = config.has("linear_num_value_heads")
    for kind, count in kinds.items():
        if count and (kind not in _KV_KINDS or (kind == _RECURRENT and not has_delta_net)):
            raise refusal(config, model_type, f"it has layers of type {kind!r}")
    if kinds.total() != layers:
        raise config.error(f"'layer_types' lists {kinds.total()} layers, but there are {layers}")
    if kinds[_RECURRENT] == layers:
        raise refusal(config, model_type, "all of its layers are recurrent, so it has no KV cache")
    return kinds


def _implied_kinds(config: ConfigKeys, model_type: str, layers: int) -> Counter[str]:
    if config.has("full_attention_interval"):
        full = layers // config.count("full_attention_interval")
        return Counter({_FULL: full, _RECURRENT: layers - full})
    if not _uses_window(config):
        full = layers
    elif config.has("sliding_window_pattern"):
        full = layers // config.count("sliding_window_pattern")
    elif model_type in FAMILIES:
        full = min(layers, config.count("max_window_layers", default=0, least=0))
    else:
        raise refusal(config, model_type, "it doesn't say which layers use its 'sliding_window'")
    return Counter({_FULL: full, _WINDOWED: layers - full})


def _uses_window(config: ConfigKeys) -> bool:
    if not config.flag("use_sliding_window", default=True):
        return False
    window_tokens = config.count("sliding_window", default=0, least=0)
    return 0 < window_tokens < config.count("max_position_embeddings", default=window_tokens + 1)


def _kv_heads(config: ConfigKeys, query_heads: int) -> int:
    kv_heads = config.count("num_key_value_heads", default=query_heads)
    if query_heads % kv_heads:
        raise config.error(f"{query_heads} attention heads can't share {kv_heads} KV heads evenly")
    return kv_heads


def _head_size(
    config: ConfigKeys, hidden_size: int, query_heads: int, latent: LatentAttention | None
) -> int:
    if latent:
        return config.count("qk_nope_head_dim") + latent.rope_size
    if hidden_size % query_heads and not config.has("head_dim"):
        raise config.error(
            f"'head_dim' is missing, and {query_heads} heads don't divide the hidden size "
            f"{hidden_size}"
        )
    return config.count("head_dim", default=hidden_size // query_heads)


def _latent(config: ConfigKeys) -> LatentAttention | None:
    if not config.has("kv_lora_rank"):
        return None
    return LatentAttention(
        kv_rank=config.count("kv_lora_rank"),
        rope_size=config.count("qk_rope_head_dim"),
        value_size=config.count("v_head_dim"),
        query_rank=config.count("q_lora_rank", default=0, least=0),
    )


def _delta_net(config: ConfigKeys) -> DeltaNet:
    return DeltaNet(
        key_heads=config.count("linear_num_key_heads"),
        value_heads=config.count("linear_num_value_heads"),
        key_size=config.count("linear_key_head_dim"),
        value_size=config.count("linear_value_head_dim"),
    )


def _mlp_width(config: ConfigKeys, model_type: str, hidden_size: int) -> int:
    if model_type == "gpt2":
        return config.count("n_inner", default=4 * hidden_size)
    return config.count("intermediate_size")


def _experts(config: ConfigKeys, layers: int) -> Experts | None:
    count_keys = ("n_routed_experts", "num_local_experts", "num_experts")
    per_token_keys = ("num_experts_per_tok", "experts_per_token")
    if not any(config.values.get(key) for key in (*count_keys, *per_token_keys)):
        return None
    count = config.count(*count_keys)
    width = config.count("moe_intermediate_size", "intermediate_size")
    shared_width = width * config.count("n_shared_experts", default=0, least=0)
    return Experts(
        layers=_expert_layers(config, layers),
        count=count,
        per_token=config.count(*per_token_keys, most=count),
        width=width,
        shared_width=config.count("shared_expert_intermediate_size", default=shared_width, least=0),
    )


def _expert_layers(config: ConfigKeys, layers: int) -> int:
    first = config.count("first_k_dense_replace", default=0, least=0)
    dense = config.items("mlp_only_layers", int)
    # DeepSeek counts its period from layer 0, Qwen from layer 1.
    deepseek_period = config.count("moe_layer_freq", default=1)
    qwen_period = config.count("decoder_sparse_step", default=1)
    return sum(
        layer % deepseek_period == 0 and (layer + 1) % qwen_period == 0 and layer not in dense
        for layer in range(first, layers)
    )


def _quantization(
    outer: ConfigKeys, text: ConfigKeys, name: str
) -> tuple[Quantization | None, list[Notice]]:
    config = (outer if outer.has("quantization_config") else text).section("quantization_config")
    quantization = parse_quantization(config)
    if quantization or not config.values:
        return quantization, []
    message = (
        f"{name}: its weight quantization ({config.text('quant_method') or 'unnamed'}) can't be "
        "sized, so weights count as 16 bits and the HBM left for KV is understated. Give --hbm."
    )
    return None, [Notice("unknown_quantization", message)]


def _family_notices(model_type: str, name: str) -> list[Notice]:
    if model_type in FAMILIES:
        return []
    message = (
        f"{name}: its model_type ({model_type or 'missing'}) isn't known, so its layers are taken "
        "to be built like Llama's. Check the KV bytes per token against your engine's log."
    )
    return [Notice("unknown_architecture", message)]
