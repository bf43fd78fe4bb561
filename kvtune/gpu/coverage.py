"""Which of a model's work really runs. The cost model prices the rest."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from kvtune.gpu.attention.limits import HEAD_SIZES, LATENT_SIZES
from kvtune.models.kv_groups import KvGroup
from kvtune.models.layers import Attention, Experts, Mlp
from kvtune.models.model import Model
from kvtune.models.replica import Replica


class Mask(NamedTuple):
    """What a layer's token sees. A sparse layer's latest tokens stand for those it would pick."""

    kind: Literal["full", "windowed", "chunked", "sparse"]
    tokens: int | None

    def visible_tokens(self, context_tokens: int) -> int:
        """How many the last token sees."""
        most = self.tokens or context_tokens
        return (
            (context_tokens - 1) % most + 1 if self.kind == "chunked" else min(most, context_tokens)
        )


class Head(NamedTuple):
    """As the kernels see it. A latent's value is the start of its key."""

    key_size: int
    value_size: int
    is_latent: bool

    @classmethod
    def of(cls, attention: Attention) -> "Head":
        if latent := attention.latent:
            size = attention.head_elements
            return cls(size, size if latent.output_rank else latent.kv_rank, True)
        return cls(attention.head_size, attention.value_size or attention.head_size, False)

    @property
    def has_kernel(self) -> bool:
        if self.is_latent:
            return (self.key_size, self.value_size) in LATENT_SIZES
        return self.key_size == self.value_size and self.key_size in HEAD_SIZES


@dataclass(frozen=True)
class Coverage:
    """The layers that run have one shape of head, and at most two masks."""

    replica: Replica

    @cached_property
    def attention(self) -> Attention:
        layers = Counter[Attention]()
        for group in self._candidates:
            layers[self._model.attention_of(group)] += group.layers
        return max(layers, key=lambda each: (Head.of(each).has_kernel, layers[each]))

    @cached_property
    def layers_by_mask(self) -> dict[Mask, int]:
        layers = Counter[Mask]()
        for group in self._candidates:
            if self._model.attention_of(group) == self.attention:
                layers[_mask_of(group)] += group.layers
        return dict(layers.most_common(2))

    @property
    def layers(self) -> int:
        return sum(self.layers_by_mask.values())

    @property
    def query_heads(self) -> int:
        """Of one rank."""
        return self.attention.query_heads // self.replica.tp

    @cached_property
    def prefill_heads(self) -> int:
        """The query heads that attend in a prefill.

        Engines expand a dense model's latent first, which takes far fewer FLOPs than attending
        to it as it is. So only as many heads run as do no more than an engine's work.
        """
        fitting = int(self.query_heads / self._head_flops_ratio)
        return fitting * Head.of(self.attention).has_kernel

    @cached_property
    def active_weights(self) -> int:
        """Those of the layers that run, each with a feed-forward block."""
        model, experts = self._model, self._model.experts
        blocks: list[Mlp | Experts] = [*model.mlps, *filter(None, [experts])]
        feed_forward = sum(
            block.layers * m.weights * (experts.per_token if experts and m.part == "experts" else 1)
            for block in blocks
            for m in block.matrices(model.hidden_size, model.gated_mlp)
        )
        feeding_layers = min(sum(block.layers for block in blocks), model.layers)
        feed_forward = feed_forward * self.layers // max(feeding_layers, self.layers)
        matrices = model.matrices_of(self._running.kv_groups[0])
        return self.layers * sum(matrix.weights for matrix in matrices) + feed_forward

    def attention_flops(self, tokens: int) -> float:
        """The part of the model's `attention_flops` that runs."""
        share = self.prefill_heads * self._head_flops_ratio / self.query_heads
        return share * self._running.attention_flops(tokens)

    def priced_decode_bytes(self, tokens: int) -> float:
        """What a decode step reads in the parts that don't run."""
        model, form, context = self._model, self.replica.kv_format, np.array([tokens])
        kv = model.decode_kv_bytes(context, form) - self._running.decode_kv_bytes(context, form)
        states = (g for g in model.kv_groups if not g.is_attention)
        state_bytes = sum(g.layers * self.replica.layer_bytes(g) for g in states)
        weight_bytes = model.active_weight_bytes * (1 - self.active_weights / model.active_weights)
        return float(kv[0]) + state_bytes + weight_bytes

    def priced_parts(self) -> list[str]:
        model, layers = self._model, Counter[str]()
        for group in model.kv_groups:
            if not group.is_attention:
                layers["{} recurrent layers"] += group.layers
            elif group.compress_ratio:
                layers["the compressed caches of {} layers"] += group.layers * (
                    group.kind == "full"
                )
            elif not self._runs(group):
                layers["{} attention layers of another shape"] += group.layers
            layers["{} indexers"] += group.layers * bool(group.indexer and group.kind == "full")
            layers["{} layers that read another's KV"] += group.sharing_layers
        parts = [text.format(count) for text, count in layers.items() if count]
        if model.layer_embedding_size:
            parts.append("the layers' own embeddings")
        if not self.prefill_heads:
            parts.append("attention in prefill, for whose heads there is no kernel")
        elif self.prefill_heads < self.query_heads:
            share = 1 - self.attention_flops(1) / self._running.attention_flops(1)
            parts += [f"{share:.0%} of attention in prefill (less than a head)"] * (share > 1e-9)
        return parts

    @property
    def _model(self) -> Model:
        return self.replica.model

    @property
    def _candidates(self) -> list[KvGroup]:
        return [group for group in self._model.attention_groups if not group.compress_ratio]

    def _runs(self, group: KvGroup) -> bool:
        is_alike = self._model.attention_of(group) == self.attention
        return is_alike and _mask_of(group) in self.layers_by_mask

    @cached_property
    def _running(self) -> Model:
        groups = filter(self._runs, self._candidates)
        bare = (replace(group, indexer=None, sharing_layers=0) for group in groups)
        return replace(self._model, kv_groups=tuple(bare))

    @cached_property
    def _head_flops_ratio(self) -> float:
        """The kernel's FLOPs over the model's."""
        head = Head.of(self.attention)
        is_sparse = any(mask.kind == "sparse" for mask in self.layers_by_mask)
        kernel_flops = 2 * self.attention.query_heads * (head.key_size + head.value_size)
        return kernel_flops / self.attention.pair_flops(is_sparse)


def _mask_of(group: KvGroup) -> Mask:
    if group.kind == "windowed" or group.kind == "chunked":
        return Mask(group.kind, group.window_tokens)
    return Mask("sparse", group.selected_entries) if group.selected_entries else Mask("full", None)
