"""The type of each weight matrix and of the KV cache, from a checkpoint's quantization config."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kvtune.models.checkpoint.config_keys import ConfigKeys
from kvtune.models.checkpoint.module_names import ModuleNames
from kvtune.models.layers import Matrix, Part
from kvtune.models.weights import LAYER_PARTS, WEIGHT_BITS, Quantization

_SCALE_BITS = 16
_SKIP_KEYS = ("modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules")


class WeightType(NamedTuple):
    name: str
    bits: float


class Rule(NamedTuple):
    """Of the rules that cover a module, the first counts."""

    type: WeightType | None  # None: it isn't known
    modules: ModuleNames | None = None
    parts: tuple[Part, ...] = LAYER_PARTS


_BF16, _FP8, _NVFP4, _MXFP4 = (
    WeightType(n, WEIGHT_BITS[n]) for n in ("bf16", "fp8", "nvfp4", "mxfp4")
)
_NAMED_PARTS: tuple[Part, ...] = (*LAYER_PARTS, "head")  # a head is quantized only by name
# By a word of the method's name, like W4A16_NVFP4.
_TYPES_BY_WORD = {
    "nvfp4": _NVFP4,
    "mxfp4": _MXFP4,
    "mxfp8": WeightType("fp8", 8.25),
    "int4": WeightType("int4", WEIGHT_BITS["int4"]),
    "w4a8": WeightType("int4", WEIGHT_BITS["int4"]),
    "int8": WeightType("int8", 8.0),
    "fp8": _FP8,
}


def read_quantization(
    config: ConfigKeys, matrices: Iterable[Matrix], unquantized: list[str], fp4_experts: bool
) -> tuple[Quantization, ...] | None:
    """Return how `matrices`, under their full names, are stored. None if that isn't known."""
    rules = [Rule(_BF16, ModuleNames(unquantized, config)), *_rules(config, fp4_experts)]
    weights = defaultdict[Part, Counter[WeightType]](Counter)
    for matrix in matrices:
        covering = (
            rule.type
            for rule in rules
            if matrix.part in rule.parts and (not rule.modules or matrix.name in rule.modules)
        )
        if (found := next(covering, _BF16)) is None:
            return None
        weights[matrix.part][found] += matrix.weights
    parts = defaultdict[tuple[WeightType, float], list[Part]](list)
    for part in _NAMED_PARTS:
        for found, count in weights[part].items():
            parts[found, count / weights[part].total()].append(part)
    absent = [part for part in LAYER_PARTS if not weights[part]]
    return tuple(
        Quantization(
            *found, LAYER_PARTS if {*those, *absent} == {*LAYER_PARTS} else tuple(those), share
        )
        for (found, share), those in parts.items()
        if found != _BF16
    )


def declared_kv_dtype(config: ConfigKeys) -> str:
    if isinstance(config.values.get("kv_cache_scheme"), dict):
        return "nvfp4" if config.section("kv_cache_scheme").count("num_bits") == 4 else "fp8"
    named = (config.text("kv_cache_scheme") or config.text("kv_cache_quant_algo")).lower()
    return named if named in ("fp8", "nvfp4") else "bf16"


def _rules(config: ConfigKeys, fp4_experts: bool) -> list[Rule]:
    def skipped(*keys: str) -> Rule:
        names = (name for key in keys for name in config.items(key, str))
        return Rule(_BF16, ModuleNames(names, config), _NAMED_PARTS)

    if not config.values:
        return []
    method, listed = config.text("quant_method").lower(), _listed_layers(config)
    if method == "compressed-tensors":
        return [skipped("ignore"), *_config_groups(config)]
    if method.startswith("modelopt") or (not method and config.has("quant_algo")):
        rest = listed or [Rule(_type_named_in(config.text("quant_algo")))]
        return [skipped("ignore", "exclude_modules"), *rest]
    match method:
        case "awq" | "gptq" | "auto-round":
            usual = Rule(_integer_type(config, "bits"))
        case "bitsandbytes":  # 32 bits of scale for 64 weights
            usual = Rule(
                WeightType("int4", 4.5) if config.flag("load_in_4bit") else WeightType("int8", 8.0)
            )
        case "mxfp4":
            usual = Rule(_MXFP4, parts=("experts",))
        case _:
            usual = Rule(_type_named_in(method))
    experts = [Rule(_MXFP4, parts=("experts",))] if fp4_experts else []
    return [*listed, skipped(*_SKIP_KEYS), *experts, usual]


def _type_named_in(method: str) -> WeightType | None:
    words = method.lower().split("_")
    return next((found for word, found in _TYPES_BY_WORD.items() if word in words), None)


def _listed_layers(config: ConfigKeys) -> list[Rule]:
    layers, names = config.section("quantized_layers"), defaultdict(list)
    for name in layers.values:
        names[layers.section(name).text("quant_algo")].append(name)
    return [
        Rule(_type_named_in(algo), ModuleNames(names[algo], config), _NAMED_PARTS) for algo in names
    ]


def _config_groups(config: ConfigKeys) -> list[Rule]:
    groups, by_name, by_class = config.section("config_groups"), [], []
    for group in map(groups.section, groups.values):
        scheme, targets = group.section("weights"), group.items("targets", str)
        if not scheme.values:
            continue
        found = _integer_type(scheme, "num_bits")
        if scheme.text("type") == "float":
            is_mx = scheme.count("group_size", default=0, least=-1) == 32
            found = _FP8 if found.name == "int8" else _MXFP4 if is_mx else _NVFP4
        by_name.append(Rule(found, ModuleNames(targets, config), _NAMED_PARTS))
        if "Linear" in targets or not targets:
            by_class.append(Rule(found))
    return by_name + by_class


def _integer_type(scheme: ConfigKeys, bits_key: str) -> WeightType:
    bits = scheme.count(bits_key, most=16)
    group_size = scheme.count("group_size", default=-1, least=-1)  # -1: one scale a channel
    return WeightType(f"int{bits}", bits + (_SCALE_BITS / group_size if group_size > 0 else 0))
