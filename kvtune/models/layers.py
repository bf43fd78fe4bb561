"""Shapes of the parts that only some models have."""

from dataclasses import dataclass
from typing import NamedTuple


class Matrix(NamedTuple):
    """One weight matrix, as a token meets it."""

    inputs: int
    outputs: int


@dataclass(frozen=True)
class LatentAttention:
    """Multi-head latent attention (MLA): all heads share one compressed vector per token."""

    kv_rank: int
    rope_size: int
    value_size: int
    query_rank: int = 0  # 0: queries aren't compressed

    def input_matrices(self, hidden_size: int, heads: int, head_size: int) -> list[Matrix]:
        """Return the projections that make queries, keys and values."""
        queries = [Matrix(self.query_rank or hidden_size, heads * head_size)]
        if self.query_rank:
            queries.insert(0, Matrix(hidden_size, self.query_rank))
        return [
            *queries,
            Matrix(hidden_size, self.kv_rank + self.rope_size),
            Matrix(self.kv_rank, heads * (head_size - self.rope_size + self.value_size)),
        ]


@dataclass(frozen=True)
class DeltaNet:
    """A gated delta network: a recurrent layer with one key x value state per value head."""

    key_heads: int
    value_heads: int
    key_size: int
    value_size: int
    conv_kernel: int = 4
    float32_state: bool = False

    def state_bytes(self, float32: bool) -> int:
        channels = 2 * self.key_heads * self.key_size + self.value_heads * self.value_size
        matrix = self.value_heads * self.key_size * self.value_size
        return 2 * (self.conv_kernel - 1) * channels + matrix * (
            4 if float32 or self.float32_state else 2
        )

    @property
    def flops_per_token(self) -> int:
        # Three passes over the state, a multiply-add each: recall, update and read out.
        return 6 * self.value_heads * self.key_size * self.value_size

    def matrices(self, hidden_size: int) -> list[Matrix]:
        keys = self.key_heads * self.key_size
        values = self.value_heads * self.value_size
        return [
            Matrix(hidden_size, 2 * keys + 2 * values),  # query, key, value and output gate
            Matrix(hidden_size, 2 * self.value_heads),  # decay and write strength
            Matrix(values, hidden_size),
        ]


@dataclass(frozen=True)
class Experts:
    """The mixture-of-experts (MoE) blocks that replace the MLP in `layers` of the layers."""

    layers: int
    count: int
    per_token: int
    width: int
    shared_width: int = 0  # summed over the experts that every token passes through


@dataclass(frozen=True)
class Quantization:
    """How the layers' weights are stored. Embeddings and routers stay at 16 bits."""

    method: str
    bits_per_weight: float
    experts_only: bool = False
