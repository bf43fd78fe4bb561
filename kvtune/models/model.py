"""A model's geometry, and the bytes and FLOPs that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import overload

import numpy as np

from kvtune.errors import InputError, unknown_name
from kvtune.models.kv_groups import Counts, Floats, KvGroup, KvKind
from kvtune.models.layers import DeltaNet, Experts, LatentAttention, Matrix, Quantization
from kvtune.records.common import Notice

_KV_BITS = {"bf16": 16, "fp8": 8, "int8": 8, "int4": 4}
KV_DTYPES = tuple(_KV_BITS)
_PLAIN_WEIGHT_BITS = 16


@dataclass(frozen=True, kw_only=True)
class Model:
    """A decoder-only language model. `head_size` is that of queries and keys."""

    name: str
    source: str | None = field(default=None, compare=False)  # what `load_model` was given
    hidden_size: int
    vocab_size: int
    tied_embeddings: bool = False

    kv_groups: tuple[KvGroup, ...]
    query_heads: int
    kv_heads: int
    head_size: int
    gated_attention: bool = False
    latent: LatentAttention | None = None
    recurrent: DeltaNet | None = None

    mlp_width: int = 0  # 0: every layer has experts instead
    gated_mlp: bool = True
    experts: Experts | None = None

    quantization: Quantization | None = None
    multimodal: bool = False
    assumptions: tuple[Notice, ...] = ()  # what its config left open

    @property
    def layers(self) -> int:
        return sum(group.layers for group in self.kv_groups)

    @property
    def is_hybrid(self) -> bool:
        return any(group.kind != "full" for group in self.kv_groups)

    def layer_kv_bytes(self, group: KvGroup, kv_dtype: str, tp: int) -> int:
        return self._kv_bytes([group], kv_dtype, tp) // group.layers

    def layers_of(self, kind: KvKind) -> int:
        return sum(group.layers for group in self.kv_groups if group.kind == kind)

    @property
    def attention_groups(self) -> list[KvGroup]:
        return [group for group in self.kv_groups if group.is_attention]

    @property
    def longest_window_tokens(self) -> int:
        return max(group.window_tokens for group in self.kv_groups)

    @property
    def mlp_layers(self) -> int:
        return self.layers - (self.experts.layers if self.experts else 0)

    @property
    def value_size(self) -> int:
        return self.latent.value_size if self.latent else self.head_size

    def attention_matrices(self) -> list[Matrix]:
        """Return the projections of one attention layer, fused as engines run them."""
        output = Matrix(self.query_heads * self.value_size, self.hidden_size)
        if self.latent:
            inputs = self.latent.input_matrices(self.hidden_size, self.query_heads, self.head_size)
            return [*inputs, output]
        heads = self.query_heads * (2 if self.gated_attention else 1) + 2 * self.kv_heads
        return [Matrix(self.hidden_size, heads * self.head_size), output]

    def mlp_matrices(self, width: int) -> list[Matrix]:
        """Return the projections of an MLP or an expert of this width."""
        up = Matrix(self.hidden_size, width * (2 if self.gated_mlp else 1))
        return [up, Matrix(width, self.hidden_size)]

    @property
    def active_weights(self) -> int:
        """The matrix weights that a token passes through, without embeddings and output head."""
        per_token = self.experts.per_token if self.experts else 0
        return self._common_weights + self._router_weights + self._routed_weights(per_token)

    @property
    def weight_bytes(self) -> int:
        """The memory that the language model's matrices take, embeddings included."""
        embeddings = self.vocab_size * self.hidden_size * (1 if self.tied_embeddings else 2)
        experts = self.experts.count if self.experts else 0
        return embeddings * _PLAIN_WEIGHT_BITS // 8 + self._layer_bytes(experts)

    @property
    def active_weight_bytes(self) -> int:
        """The memory that `active_weights` take."""
        return self._layer_bytes(self.experts.per_token if self.experts else 0)

    def step_weight_bytes(self, tokens: Counts) -> Floats:
        """Return the weights that a step of `tokens` reads, if each picks its experts at random."""
        head_bytes = self.vocab_size * self.hidden_size * _PLAIN_WEIGHT_BITS // 8
        count, chosen = (self.experts.count, self.experts.per_token) if self.experts else (1, 0)
        reached_share = 1 - (1 - chosen / count) ** tokens.astype(np.float64)
        common_bytes = self._layer_bytes(0)
        return head_bytes + common_bytes + reached_share * (self._layer_bytes(count) - common_bytes)

    def decode_kv_bytes(self, tokens: Counts, kv_dtype: str, tp: int) -> Floats:
        """Return the KV that one token's attention over `tokens` reads."""
        count = _widened(tokens)
        reads = (
            group.visible_tokens(count) * self._kv_bytes([group], kv_dtype, tp)
            for group in self.attention_groups
        )
        return np.asarray(sum(reads))

    def tp_choices(self) -> list[int]:
        """Return the tensor-parallel sizes that give every rank the same whole heads."""
        return [
            tp
            for tp in range(1, self.query_heads + 1)
            if self.query_heads % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)
        ]

    def kv_bytes_per_token(self, kv_dtype: str = "bf16", tp: int = 1) -> int:
        """Return what a cached token costs, summed over ranks.

        A hybrid counts only its full layers: engines keep the others' state just at resume points.
        """
        full = [group for group in self.kv_groups if group.kind == "full"]
        return self._kv_bytes(full or self.attention_groups, kv_dtype, tp)

    def all_layers_kv_bytes_per_token(self, kv_dtype: str = "bf16", tp: int = 1) -> int:
        """Return what a token costs where windowed layers keep it too."""
        return self._kv_bytes(self.attention_groups, kv_dtype, tp)

    @overload
    def prefill_flops(self, tokens: int) -> int: ...
    @overload
    def prefill_flops(self, tokens: Counts) -> Floats: ...
    def prefill_flops(self, tokens: int | Counts) -> int | Floats:
        """Return the FLOPs of a prompt's first `tokens` tokens: exact for an int."""
        return 2 * self.active_weights * _widened(tokens) + self.attention_flops(tokens)

    @overload
    def attention_flops(self, tokens: int) -> int: ...
    @overload
    def attention_flops(self, tokens: Counts) -> Floats: ...
    def attention_flops(self, tokens: int | Counts) -> int | Floats:
        """Return the part of `prefill_flops` spent on attention and recurrence, not on weights."""
        count = _widened(tokens)
        return sum(group.layers * self._layer_flops(group, count) for group in self.kv_groups)

    @property
    def approximations(self) -> tuple[Notice, ...]:
        """Where this model's figures aren't exact."""
        messages = {}
        if self.latent:
            messages["latent_attention"] = (
                "prefill FLOPs leave out expanding cached latents into keys and values, so a hit "
                "saves a little less than predicted."
            )
        if self.multimodal:
            messages["text_model_only"] = (
                "only the language model is sized. The memory and time of its image or audio "
                "encoder aren't counted."
            )
        notices = (Notice(code, f"{self.name}: {text}") for code, text in messages.items())
        return (*notices, *self.assumptions)

    def _layer_bytes(self, experts_per_layer: int) -> int:
        routed = self._routed_weights(experts_per_layer)
        bits: float = (self._router_weights + self._common_weights + routed) * _PLAIN_WEIGHT_BITS
        if self.quantization:
            quantized = routed + (0 if self.quantization.experts_only else self._common_weights)
            bits -= quantized * (_PLAIN_WEIGHT_BITS - self.quantization.bits_per_weight)
        return round(bits / 8)

    def _layer_flops(self, group: KvGroup, tokens: int | Floats) -> int | Floats:
        if self.recurrent and not group.is_attention:
            return self.recurrent.flops_per_token * tokens
        flops_per_pair = 2 * self.query_heads * (self.head_size + self.value_size)
        return flops_per_pair * group.attended_pairs(tokens)

    def _layer_matrices(self, group: KvGroup) -> list[Matrix]:
        if self.recurrent and not group.is_attention:
            return self.recurrent.matrices(self.hidden_size)
        return self.attention_matrices()

    def _kv_bytes(self, groups: Iterable[KvGroup], kv_dtype: str, tp: int) -> int:
        if kv_dtype not in _KV_BITS:
            raise unknown_name("KV dtype", kv_dtype, KV_DTYPES)
        if tp not in self.tp_choices():
            raise InputError(
                f"--tp {tp} can't split the attention heads of {self.name} evenly. "
                f"Choose from: {', '.join(map(str, self.tp_choices()))}."
            )
        head = self.latent.kv_rank + self.latent.rope_size if self.latent else 2 * self.head_size
        heads = max(self.kv_heads, tp)  # every rank holds at least one
        elements = sum(group.layers * heads * head for group in groups)
        return -(-elements * _KV_BITS[kv_dtype] // 8)

    @property
    def _common_weights(self) -> int:
        """All of the layers' matrices but routers and routed experts."""
        weights = sum(g.layers * _weights(self._layer_matrices(g)) for g in self.kv_groups)
        weights += self.mlp_layers * _weights(self.mlp_matrices(self.mlp_width))
        if self.experts:
            weights += self.experts.layers * _weights(self.mlp_matrices(self.experts.shared_width))
        return weights

    @property
    def _router_weights(self) -> int:
        return self.experts.layers * self.hidden_size * self.experts.count if self.experts else 0

    def _routed_weights(self, experts_per_layer: int) -> int:
        if not self.experts:
            return 0
        one_expert = _weights(self.mlp_matrices(self.experts.width))
        return self.experts.layers * experts_per_layer * one_expert


def _weights(matrices: list[Matrix]) -> int:
    return sum(matrix.inputs * matrix.outputs for matrix in matrices)


def _widened(tokens: int | Counts) -> int | Floats:
    """FLOPs overflow 64-bit integers, so count in Python ints or in floats."""
    return tokens.astype(np.float64) if isinstance(tokens, np.ndarray) else int(tokens)
