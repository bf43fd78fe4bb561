"""The MLP or experts of each layer in a config."""

from kvtune.models.checkpoint.attention import block_types
from kvtune.models.checkpoint.config_keys import ConfigKeys
from kvtune.models.layers import Experts, Mlp

_COUNT_KEYS = ("n_routed_experts", "num_local_experts", "num_experts")
_PER_TOKEN_KEYS = ("num_experts_per_tok", "experts_per_token")


def read_feed_forward(config: ConfigKeys, layers: int) -> list[list[Mlp | Experts]]:
    """Return each layer's blocks, as groups of one layer."""
    if types := block_types(config):
        has_experts = [name in ("E", "moe") for name in types]
        has_mlp = [name in ("-", "mlp") for name in types]
    else:
        has_experts = _expert_layers(config, layers)
        beside_experts = config.flag("enable_moe_block")
        has_mlp = [beside_experts or not experts for experts in has_experts]
    blocks: list[list[Mlp | Experts]] = [[] for _ in range(layers)]
    for layer, found in enumerate(blocks):
        if has_mlp[layer] and (width := _mlp_width(config, layer, layers)):
            found.append(Mlp(1, width))
        if has_experts[layer]:
            found.append(_experts(config.overlaid(config.block(layer).values)))
    return blocks


def _mlp_width(config: ConfigKeys, layer: int, layers: int) -> int:
    hidden_size, own = config.count("hidden_size"), config.block(layer).section("ffn")
    if own.flag("no_op"):
        return 0
    if own.has("ffn_mult"):  # two thirds of that multiple, rounded up to a multiple of 256
        return -(-int(2 * own.factor("ffn_mult") * hidden_size / 3) // 256) * 256
    if config.has("n_embd"):
        return config.count("n_inner", default=4 * hidden_size)
    shares_kv = layer >= layers - config.count("num_kv_shared_layers", default=0, least=0)
    width = config.overlaid(own.values).count("intermediate_size")
    return 2 * width if shares_kv and config.flag("use_double_wide_mlp") else width


def _experts(config: ConfigKeys) -> Experts:
    count = config.count(*_COUNT_KEYS)
    width = config.count("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
    shared_width = width * config.count("n_shared_experts", default=0, least=0)
    shared_keys = ("shared_expert_intermediate_size", "shared_intermediate_size")
    return Experts(
        layers=1,
        count=count,
        per_token=config.count(*_PER_TOKEN_KEYS, most=count),
        width=width,
        shared_width=config.count(*shared_keys, default=shared_width, least=0),
        latent_size=config.count("moe_latent_size", default=0),
    )


def _expert_layers(config: ConfigKeys, layers: int) -> list[bool]:
    has_keys = any(config.values.get(key) for key in (*_COUNT_KEYS, *_PER_TOKEN_KEYS))
    if not (has_keys and config.flag("enable_moe_block", default=True)):
        return [False] * layers
    if config.has("mlp_layer_types"):
        return [name != "dense" for name in config.by_layer("mlp_layer_types", str, layers)]
    if isinstance(config.values.get("moe_layer_freq"), list):
        return list(map(bool, config.by_layer("moe_layer_freq", int, layers)))
    if config.has("moe_layers"):
        return [layer in config.items("moe_layers", int) for layer in range(layers)]
    if listed := config.text("moe_layers_enum").replace(",", " ").split():
        return [str(layer) in listed for layer in range(layers)]
    first = config.count("first_k_dense_replace", default=0, least=0)
    dense = {*range(min(first, layers)), *config.items("mlp_only_layers", int)}
    # DeepSeek counts its period from layer 0, Qwen and Llama from layer 1.
    from_0 = config.count("moe_layer_freq", default=1)
    from_1 = config.count("decoder_sparse_step", default=1)
    return [n % from_0 == 0 and (n + 1) % from_1 == 0 and n not in dense for n in range(layers)]
