"""From a checkpoint's config.json and hf_quant_config.json to a Model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from kvtune.models.checkpoint.attention import block_types, read_caches, read_recurrence
from kvtune.models.checkpoint.config_keys import MOST_LAYERS_OR_HEADS, ConfigKeys
from kvtune.models.checkpoint.families import FAMILIES, Family, check_sizeable, refusal
from kvtune.models.checkpoint.feed_forward import read_feed_forward
from kvtune.models.checkpoint.quantization import declared_kv_dtype, read_quantization
from kvtune.models.kv_groups import KvGroup
from kvtune.models.layers import Experts, Matrix, Mlp
from kvtune.models.model import Model
from kvtune.records.common import Notice

_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")


def parse_config(outer: ConfigKeys, name: str, quant_file: ConfigKeys | None = None) -> Model:
    """Build the model that a config describes, or refuse it."""
    section = next(filter(outer.has, _TEXT_SECTIONS), None)
    text = outer.section(section) if section else outer
    model_type = text.text("model_type") or outer.text("model_type")
    check_sizeable(outer, text, model_type)
    family = FAMILIES.get(model_type, Family())
    renamed = {usual: text.values.get(own) for usual, own in family.aliases.items()}
    config = ConfigKeys(family.defaults | text.values, text.source).overlaid(renamed)

    layers = len(block_types(config)) or config.count(
        "num_hidden_layers", most=MOST_LAYERS_OR_HEADS
    )
    caches, blocks = read_caches(config, model_type, layers), read_feed_forward(config, layers)
    groups = _groups(config, caches)
    shapes = [g.attention for g in sorted(groups, key=lambda g: g.kind != "full") if g.attention]
    counts = Counter(block for layer in blocks for block in layer)
    feed_forward = [replace(block, layers=count) for block, count in counts.items()]
    experts = [block for block in feed_forward if isinstance(block, Experts)]
    if len(experts) > 1:
        raise refusal(config, model_type, "its experts differ by layer")
    model = Model(
        name=name,
        hidden_size=config.count("hidden_size"),
        vocab_size=config.count("vocab_size"),
        context_tokens=_context_tokens(config),
        tied_embeddings=config.flag("tie_word_embeddings", outer.flag("tie_word_embeddings")),
        layer_embedding_size=config.count("hidden_size_per_layer_input", default=0, least=0),
        kv_groups=tuple(
            replace(g, attention=None) if g.attention == shapes[0] else g for g in groups
        ),
        attention=shapes[0],
        recurrent=read_recurrence(config) if any(not g.is_attention for g in groups) else None,
        mlps=tuple(block for block in feed_forward if isinstance(block, Mlp)),
        gated_mlp=family.gated_mlp,
        experts=experts[0] if experts else None,
        multimodal=bool(section) or outer.has("vision_config"),
    )

    stored = _quantization_keys(outer, text, quant_file)
    matrices = _named_matrices(model, family, caches, blocks)
    fp4_experts = config.text("expert_dtype") == "fp4"
    quantization = read_quantization(stored, matrices, family.unquantized.split(), fp4_experts)
    notices = [] if model_type in FAMILIES else [_unknown_family(name, model_type)]
    return replace(
        model,
        quantization=quantization or (),
        kv_dtype="fp8" if config.has("compress_ratios") else declared_kv_dtype(stored),
        assumptions=(*notices, *[_unknown_method(name, stored)] * (quantization is None)),
    )


def _groups(config: ConfigKeys, caches: list[list[KvGroup]]) -> list[KvGroup]:
    last_own = len(caches) - config.count("num_kv_shared_layers", default=0, least=0)
    own = Counter(cache for layer in caches[: max(last_own, 0)] for cache in layer)
    sharing = Counter(cache for layer in caches[max(last_own, 0) :] for cache in layer)
    if sharing.keys() - own.keys():
        raise config.error("'num_kv_shared_layers' leaves a layer without any KV to share")
    return [replace(cache, layers=own[cache], sharing_layers=sharing[cache]) for cache in own]


def _quantization_keys(outer: ConfigKeys, text: ConfigKeys, file: ConfigKeys | None) -> ConfigKeys:
    """The engines turn to the separate file only where the config names no method."""
    holder = outer if outer.has("quantization_config") else text
    inline = holder.section("quantization_config")
    found = file if file and not inline.has("quant_method") else inline
    return found.overlaid(found.section("quantization").values)


def _named_matrices(
    model: Model, family: Family, caches: list[list[KvGroup]], blocks: list[list[Mlp | Experts]]
) -> Iterator[Matrix]:
    yield Matrix("lm_head", model.hidden_size, model.vocab_size, "head")
    for layer, (own_caches, own_blocks) in enumerate(zip(caches, blocks, strict=True)):
        found = [model.matrices_of(cache) for cache in own_caches]
        found += [block.matrices(model.hidden_size, model.gated_mlp) for block in own_blocks]
        for matrix in (matrix for matrices in found for matrix in matrices):
            name = matrix.name
            for usual, own in family.modules.items():
                name = name.replace(usual, own)
            yield matrix._replace(name=f"layers.{layer}.{name}")


def _unknown_method(name: str, stored: ConfigKeys) -> Notice:
    method = stored.text("quant_algo") or stored.text("quant_method") or "unnamed"
    return Notice(
        "unknown_quantization",
        f"{name}: its weight quantization ({method}) can't be sized, so weights count as 16 bits "
        "and the HBM left for KV is understated. Give --weight-dtype or --hbm.",
    )


def _unknown_family(name: str, model_type: str) -> Notice:
    return Notice(
        "unknown_architecture",
        f"{name}: its model_type ({model_type or 'missing'}) isn't known, so its layers are taken "
        "to be built like Llama's. Check the KV bytes per token against your engine's log.",
    )


def _context_tokens(config: ConfigKeys) -> int:
    """Unknown under the kinds of RoPE scaling by which engines stretch the stated length."""
    rope = str(config.values.get("rope_scaling") or config.values.get("rope_parameters"))
    is_stretched = "linear" in rope or "dynamic" in rope
    return 0 if is_stretched else config.count("max_position_embeddings", default=0, least=0)
