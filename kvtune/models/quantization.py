"""Bits per weight, from a config's `quantization_config`."""

from kvtune.models.config_keys import ConfigKeys
from kvtune.models.layers import Quantization

# The 4-bit formats include their scales: 8 bits per 32 weights, 8 per 16, 32 per 64.
_FIXED_BITS = {"fp8": 8.0, "fbgemm_fp8": 8.0, "mxfp4": 4.25, "nvfp4": 4.5}
_BITSANDBYTES_4BIT_BITS = 4.5
_SCALE_BITS = 16


def parse_quantization(config: ConfigKeys) -> Quantization | None:
    """Return how weights are stored, or None if the method isn't known."""
    method = config.text("quant_method").lower()
    bits = _bits_per_weight(config, method)
    if bits is None:
        return None
    skipped = config.items("modules_to_not_convert", str)
    experts_only = method == "mxfp4" and any(name.endswith("self_attn") for name in skipped)
    return Quantization(method, bits, experts_only)


def _bits_per_weight(config: ConfigKeys, method: str) -> float | None:
    match method:
        case "awq" | "gptq":
            return _with_scales(config, "bits")
        case "bitsandbytes":
            return _BITSANDBYTES_4BIT_BITS if config.flag("load_in_4bit") else 8.0
        case "modelopt":
            return _FIXED_BITS.get(config.text("quant_algo").lower())
        case "compressed-tensors":
            groups = config.section("config_groups")
            schemes = [groups.section(name).section("weights") for name in groups.values]
            widths = {_with_scales(scheme, "num_bits") for scheme in schemes if scheme.values}
            return widths.pop() if len(widths) == 1 else None
    return _FIXED_BITS.get(method)


def _with_scales(scheme: ConfigKeys, bits_key: str) -> float:
    group_size = scheme.count("group_size", default=-1, least=-1)  # -1: one scale a channel
    return scheme.count(bits_key, most=16) + (_SCALE_BITS / group_size if group_size > 0 else 0)
