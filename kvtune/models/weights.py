"""How a model's weights are stored."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from kvtune.models.layers import Part

# The 4-bit types include their scales: 8 bits per 16 weights, 8 per 32, and 16 per 128.
WEIGHT_BITS = {"bf16": 16.0, "fp8": 8.0, "nvfp4": 4.5, "mxfp4": 4.25, "int4": 4.125}
LAYER_PARTS: tuple[Part, ...] = ("attention", "mlp", "shared_experts", "experts")


@dataclass(frozen=True)
class Quantization:
    """`share` of the weights of each of `parts` have this type. What none covers is bf16."""

    dtype: str
    bits_per_weight: Annotated[float, Meta(gt=0, le=16)]
    parts: tuple[Part, ...] = LAYER_PARTS
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0


@dataclass(frozen=True)
class Weights:
    """A model's weights of one part and type."""

    part: Part
    dtype: str
    bits_per_weight: float
    count: float
    active_count: float  # that one token is multiplied with

    @property
    def size_bytes(self) -> float:
        return self.count * self.bits_per_weight / 8

    @property
    def active_bytes(self) -> float:
        return self.active_count * self.bits_per_weight / 8
