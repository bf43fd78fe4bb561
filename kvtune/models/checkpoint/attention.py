"""The attention or recurrence of each layer in a config."""

from dataclasses import replace

from kvtune.models.checkpoint.config_keys import MOST_LAYERS_OR_HEADS, ConfigKeys
from kvtune.models.checkpoint.families import FAMILIES, refusal
from kvtune.models.kv_groups import KvGroup, KvKind
from kvtune.models.layers import Attention, Indexer, LatentAttention, Recurrence

_LAYER_TYPES: dict[str, KvKind | None] = {
    "full_attention": "full",
    "attention": "full",
    "*": "full",
    "deepseek_sparse_attention": "full",
    "indexed_attention": "full",
    "minimax_m3_sparse": "full",
    "sliding_attention": "windowed",
    "chunked_attention": "chunked",
    "linear_attention": "recurrent",
    "mamba": "recurrent",
    "M": "recurrent",
    **dict.fromkeys(("moe", "E", "mlp", "-")),
}


def block_types(config: ConfigKeys) -> list[str]:
    """Return what each layer is, where a layer has attention or an MLP but never both."""
    return list(config.text("hybrid_override_pattern")) or config.items("layers_block_type", str)


def read_recurrence(config: ConfigKeys) -> Recurrence | None:
    float32 = config.text("mamba_ssm_cache_dtype") == "float32"
    if config.has("linear_num_value_heads"):
        return Recurrence(
            key_heads=config.count("linear_num_key_heads"),
            value_heads=config.count("linear_num_value_heads"),
            key_size=config.count("linear_key_head_dim"),
            value_size=config.count("linear_value_head_dim"),
            conv_kernel=config.count("linear_conv_kernel_dim", default=4),
            float32_state=float32,
        )
    if config.has("mamba_num_heads"):
        return Recurrence(
            key_heads=config.count("n_groups", "mamba_n_groups"),
            value_heads=config.count("mamba_num_heads"),
            key_size=config.count("ssm_state_size"),
            value_size=config.count("mamba_head_dim"),
            rule="mamba2",
            conv_kernel=config.count("conv_kernel", "mamba_d_conv", default=4),
            float32_state=float32,
        )
    if (kimi := config.section("linear_attn_config")).values:
        heads, size = kimi.count("num_heads"), kimi.count("head_dim")
        kernel = kimi.count("short_conv_kernel_size", default=4)
        gate_rank = 0 if kimi.flag("use_full_rank_gate") else size
        return Recurrence(
            key_heads=heads,
            value_heads=heads,
            key_size=size,
            value_size=size,
            rule="kimi_delta",
            conv_kernel=kernel,
            float32_state=True,
            gate_rank=gate_rank,
        )
    return None


def read_caches(config: ConfigKeys, model_type: str, layers: int) -> list[list[KvGroup]]:
    """Return each layer's caches, as groups of one layer."""
    if config.has("compress_ratios"):
        ratios = config.by_layer("compress_ratios", int, layers)
        return [_compressed_caches(config, model_type, ratio) for ratio in ratios]
    if config.has("dsa_config"):
        raise refusal(config, model_type, "it has sparse attention beside recurrent layers")
    kinds = _layer_kinds(config, model_type, layers)
    if not set(kinds) - {"recurrent", None}:
        raise refusal(config, model_type, "none of its layers has attention, so it has no KV cache")
    return [[_cache(config, kind, layer)] if kind else [] for layer, kind in enumerate(kinds)]


def _layer_kinds(config: ConfigKeys, model_type: str, layers: int) -> list[KvKind | None]:
    key = next(filter(config.has, ("layer_types", "layers_block_type")), None)
    if pattern := config.text("hybrid_override_pattern"):
        names = list(pattern)
        if len(names) != layers:
            raise config.error(f"its pattern lists {len(names)} layers, but there are {layers}")
    elif key:
        names = config.by_layer(key, str, layers)
    else:
        return _implied_kinds(config, model_type, layers)
    is_recurrent = read_recurrence(config) is not None
    for name in names:
        if name not in _LAYER_TYPES or (_LAYER_TYPES[name] == "recurrent" and not is_recurrent):
            raise refusal(config, model_type, f"it has layers of type {name!r}")
    return [_LAYER_TYPES[name] for name in names]


def _implied_kinds(config: ConfigKeys, model_type: str, layers: int) -> list[KvKind | None]:
    def full_every(key: str) -> list[bool]:
        return [(layer + 1) % config.count(key) == 0 for layer in range(layers)]

    other: KvKind | None = "windowed"
    if config.has("full_attention_interval"):
        other, is_full = "recurrent", full_every("full_attention_interval")
    elif config.has("linear_attn_config"):
        numbers = config.section("linear_attn_config").items("kda_layers", int)
        other, is_full = "recurrent", [layer + 1 not in numbers for layer in range(layers)]
    elif config.has("hybrid_layer_pattern"):
        is_full = [not mark for mark in config.by_layer("hybrid_layer_pattern", int, layers)]
    elif config.has("attention_chunk_size"):
        other, is_full = "chunked", full_every("no_rope_layer_interval")
        if config.items("no_rope_layers", int):
            is_full = [not rope for rope in config.by_layer("no_rope_layers", int, layers)]
    elif config.has("block_configs"):
        blocks = (config.block(layer).section("attention") for layer in range(layers))
        other, is_full = None, [not block.flag("no_op") for block in blocks]
    elif not _uses_window(config):
        is_full = [True] * layers
    elif config.has("sliding_window_pattern"):
        is_full = full_every("sliding_window_pattern")
    elif model_type in FAMILIES:
        first = config.count("max_window_layers", default=0, least=0)
        is_full = [layer < first for layer in range(layers)]
    else:
        raise refusal(config, model_type, "it doesn't say which layers use its 'sliding_window'")
    if other == "recurrent" and not read_recurrence(config):
        raise config.error("the key 'linear_num_value_heads' is missing")
    return ["full" if full else other for full in is_full]


def _uses_window(config: ConfigKeys) -> bool:
    if not config.flag("use_sliding_window", default=True):
        return False
    window_tokens = config.count("sliding_window", default=0, least=0)
    return 0 < window_tokens < config.count("max_position_embeddings", default=window_tokens + 1)


def _cache(config: ConfigKeys, kind: KvKind, layer: int) -> KvGroup:
    if kind == "recurrent":
        return KvGroup(kind, 1)
    attention = _attention(config.overlaid(_own_shape(config, kind, layer)))
    if kind != "full":
        key = "sliding_window" if kind == "windowed" else "attention_chunk_size"
        return KvGroup(kind, 1, config.count(key), attention)
    selected, indexer = _selection(config, layer)
    return KvGroup(kind, 1, 0, attention, selected, indexer)


def _own_shape(config: ConfigKeys, kind: KvKind, layer: int) -> dict[str, object]:
    """Return the keys in which this layer's attention differs from the config's."""
    values = config.values
    if config.has("per_layer_config"):
        by_number = config.section("per_layer_config")  # its keys may have leading zeros
        key = next((key for key in by_number.values if key.lstrip("0") == str(layer or "")), "")
        return by_number.section(key).values
    if (block := config.block(layer).section("attention")).has("n_heads_in_group"):
        heads = config.count("num_attention_heads")
        return {"num_key_value_heads": heads // block.count("n_heads_in_group")}
    other = config.section("attention_other_setting")
    if _LAYER_TYPES.get(other.text("attention_type")) == kind:
        return other.values | {"num_key_value_heads": other.values.get("num_attention_groups")}
    if kind == "windowed":
        return {key[4:]: value for key, value in values.items() if key.startswith("swa_")}
    kv_heads = values.get("num_global_key_value_heads") if config.flag("attention_k_eq_v") else None
    return {"head_dim": values.get("global_head_dim"), "num_key_value_heads": kv_heads}


def _attention(config: ConfigKeys) -> Attention:
    heads = config.count("num_attention_heads", most=MOST_LAYERS_OR_HEADS)
    gated, hidden_size = config.flag("attn_output_gate"), config.count("hidden_size")
    if config.has("kv_lora_rank"):
        latent = LatentAttention(
            kv_rank=config.count("kv_lora_rank"),
            rope_size=config.count("qk_rope_head_dim", least=0),
            query_rank=config.count("q_lora_rank", default=0, least=0),
        )
        head_size = config.count("qk_nope_head_dim") + latent.rope_size
        return Attention(heads, 1, head_size, config.count("v_head_dim"), gated, latent)
    kv_heads = config.count("num_key_value_heads", default=heads)
    if heads % kv_heads:
        raise config.error(f"{heads} attention heads can't share {kv_heads} KV heads evenly")
    if hidden_size % heads and not config.has("head_dim"):
        raise config.error(
            f"'head_dim' is missing, and {heads} heads don't divide the hidden size {hidden_size}"
        )
    head_size = config.count("head_dim", default=hidden_size // heads)
    return Attention(heads, kv_heads, head_size, config.count("v_head_dim", default=0), gated)


def _selection(config: ConfigKeys, layer: int) -> tuple[int, Indexer | None]:
    """Return how many tokens a sparse layer attends to, and its indexer."""
    if config.has("index_topk"):
        return config.count("index_topk"), _indexer(config) if _has_own_indexer(
            config, layer
        ) else None
    nested = config.section("sparse_attention_config")
    if nested.values and nested.by_layer("sparse_attention_freq", int, layer + 1)[layer]:
        blocks, block_tokens = nested.count("sparse_topk_blocks"), nested.count("sparse_block_size")
        heads, size = nested.count("sparse_num_index_heads"), nested.count("sparse_index_dim")
    elif config.items("layer_types", str)[layer : layer + 1] == ["minimax_m3_sparse"]:
        blocks, block_tokens = config.count("index_topk_blocks"), config.count("index_block_size")
        heads, size = config.count("index_n_heads"), config.count("index_head_dim")
    else:
        return 0, None
    return blocks * block_tokens, Indexer(heads, size, fp8_keys=False)


def _indexer(config: ConfigKeys) -> Indexer:
    heads, size = config.count("index_n_heads"), config.count("index_head_dim")
    return Indexer(heads, size, config.count("q_lora_rank"))


def _has_own_indexer(config: ConfigKeys, layer: int) -> bool:
    if config.has("indexer_types"):
        return config.by_layer("indexer_types", str, layer + 1)[layer] != "shared"
    if pattern := config.text("index_topk_pattern"):
        return pattern[layer : layer + 1] != "S"
    offset = config.count("index_skip_topk_offset", default=2, least=0)
    return max(layer - offset + 1, 0) % config.count("index_topk_freq", default=1) == 0


def _compressed_caches(config: ConfigKeys, model_type: str, ratio: int) -> list[KvGroup]:
    """DeepSeek-V4: every layer has a window, and most also attend to compressed entries."""
    head_size = config.count("head_dim")
    rope_size = config.count("qk_rope_head_dim", most=head_size - 1)
    ranks = map(config.count, ("q_lora_rank", "o_lora_rank", "o_groups"))
    latent = LatentAttention(head_size - rope_size, rope_size, *ranks)
    heads = config.count("num_attention_heads", most=MOST_LAYERS_OR_HEADS)
    attention = Attention(heads, 1, head_size, latent=latent)
    window = KvGroup("windowed", 1, config.count("sliding_window"), attention)
    if ratio in (0, 1):
        return [window]
    if ratio not in (4, 128):
        raise refusal(config, model_type, f"it compresses layers by {ratio}")
    entries = KvGroup("full", 1, 0, attention, compress_ratio=ratio)
    if ratio == 4:
        entries = replace(
            entries, selected_entries=config.count("index_topk"), indexer=_indexer(config)
        )
    pending_tokens = ratio * entries.compressor_overlap
    state = replace(entries, kind="windowed", window_tokens=pending_tokens, selected_entries=0)
    return [window, entries, state]
