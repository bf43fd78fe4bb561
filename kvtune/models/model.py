"""A model's geometry, and the bytes and FLOPs that follow from it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Self, overload

import numpy as np

from kvtune.errors import InputError, unknown_name
from kvtune.models.kv_bytes import KV_DTYPES, KvFormat
from kvtune.models.kv_groups import Counts, Floats, KvGroup, KvKind
from kvtune.models.layers import (
    Attention,
    Experts,
    LatentAttention,
    Matrix,
    Mlp,
    OrZero,
    Part,
    Positive,
    Recurrence,
)
from kvtune.models.weights import LAYER_PARTS, WEIGHT_BITS, Quantization, Weights
from kvtune.records.common import Notice


@dataclass(frozen=True, kw_only=True)
class Model:
    """A decoder-only language model."""

    name: str
    source: str | None = field(default=None, compare=False)  # what `load_model` was given
    description: str | None = field(default=None, compare=False)  # the TOML that a user wrote
    hidden_size: Positive
    vocab_size: Positive
    context_tokens: OrZero = 0  # the most that a request may have; 0 if unknown
    tied_embeddings: bool = False
    layer_embedding_size: OrZero = 0  # of a further embedding that each layer has

    kv_groups: tuple[KvGroup, ...]  # in the order of their first layers
    attention: Attention  # of the groups that name none
    recurrent: Recurrence | None = None

    mlps: tuple[Mlp, ...] = ()
    gated_mlp: bool = True
    experts: Experts | None = None

    quantization: tuple[Quantization, ...] = ()
    kv_dtype: str = "bf16"  # unless the user names another
    multimodal: bool = False
    assumptions: tuple[Notice, ...] = ()  # what its config left open

    @property
    def layers(self) -> int:
        """Those with attention or a recurrence."""
        return sum(g.layers + g.sharing_layers for g in self.kv_groups if not g.compress_ratio)

    def layers_of(self, kind: KvKind) -> int:
        """Return how many layers keep a cache of this kind."""
        return sum(group.layers for group in self.kv_groups if group.kind == kind)

    @property
    def mlp_layers(self) -> int:
        return sum(mlp.layers for mlp in self.mlps)

    @property
    def expert_choices(self) -> int:
        """The routed experts that a token passes through, in all layers together."""
        return self.experts.layers * self.experts.per_token if self.experts else 0

    @property
    def is_hybrid(self) -> bool:
        return any(group.kind != "full" for group in self.kv_groups)

    @property
    def is_compressed(self) -> bool:
        return any(group.compress_ratio for group in self.kv_groups)

    @property
    def is_sparse(self) -> bool:
        return self.is_compressed or any(group.selected_entries for group in self.kv_groups)

    @property
    def attention_groups(self) -> list[KvGroup]:
        return [group for group in self.kv_groups if group.is_attention]

    def attention_of(self, group: KvGroup) -> Attention:
        return group.attention or self.attention

    @property
    def latent(self) -> LatentAttention | None:
        return self.attention.latent

    @property
    def kv_heads(self) -> int:
        """The fewest in any layer: with more ranks than that, some hold copies."""
        return min(self.attention_of(group).kv_heads for group in self.attention_groups)

    @property
    def longest_window_tokens(self) -> int:
        return max(group.window_tokens for group in self.kv_groups)

    def matrices_of(self, group: KvGroup) -> list[Matrix]:
        """Return the attention or recurrent matrices that one of the group's layers has."""
        size, attention, indexer = self.hidden_size, self.attention_of(group), group.indexer
        if self.recurrent and not group.is_attention:
            return self.recurrent.matrices(size)
        if group.is_compressor_state:  # it makes a value and a score for each element
            elements = attention.head_elements + (indexer.head_size if indexer else 0)
            outputs = 2 * group.compressor_overlap * elements
            return [Matrix("self_attn.compressor", size, outputs, "gates", 1)]
        indexing = indexer.matrices(size) if indexer else []
        if group.compress_ratio:  # the compressor makes the indexer's keys
            return indexing[:-1]
        return attention.query_matrices(size) + attention.kv_matrices(size) + indexing

    def weights(self, tp: int = 1) -> list[Weights]:
        """Return the weights by part and type, with the copies that `tp` ranks hold."""
        counts, active = Counter[Part](), Counter[Part]()
        for layers, matrix in self._matrices():
            held, used = max(tp // matrix.most_shards, 1), int(matrix.part != "embeddings")
            if self.experts and matrix.part == "experts":
                held, used = self.experts.count, self.experts.per_token
            counts[matrix.part] += layers * matrix.weights * held
            active[matrix.part] += layers * matrix.weights * used
        found = []
        for part, count in counts.items():
            types = [
                (q.dtype, q.bits_per_weight, q.share) for q in self.quantization if part in q.parts
            ]
            types.append(("bf16", WEIGHT_BITS["bf16"], 1 - sum(share for *_, share in types)))
            found += [
                Weights(part, dtype, bits, count * share, active[part] * share)
                for dtype, bits, share in types
                if share > 1e-9
            ]
        return found

    @cached_property
    def unsplit_weights(self) -> list[Weights]:
        return self.weights()

    @cached_property
    def active_weights(self) -> int:
        """The matrix weights that a token passes through, without embeddings and output head."""
        return round(sum(each.active_count for each in self.weights() if each.part != "head"))

    @cached_property
    def active_weight_bytes(self) -> int:
        """The memory that `active_weights` take."""
        return round(sum(each.active_bytes for each in self.weights() if each.part != "head"))

    @property
    def parameters(self) -> int:
        """The weights of the language model's matrices, embeddings included."""
        return round(sum(each.count for each in self.weights()))

    @cached_property
    def weight_bytes(self) -> int:
        """The memory that `parameters` take."""
        return round(sum(each.size_bytes for each in self.weights()))

    @property
    def weight_dtype(self) -> str:
        """The type of most of the layers' weights."""
        layers = [each for each in self.weights() if each.part in LAYER_PARTS]
        dtypes = sorted({each.dtype for each in layers})
        return max(dtypes, key=lambda d: sum(each.count for each in layers if each.dtype == d))

    def with_weight_dtype(self, dtype: str) -> Self:
        """Return it with the layers' weights in `dtype`. If most already are, nothing changes."""
        if dtype not in WEIGHT_BITS:
            raise unknown_name("weight dtype", dtype, WEIGHT_BITS)
        stated = tuple(n for n in self.assumptions if n.code != "unknown_quantization")
        if dtype == self.weight_dtype:
            return replace(self, assumptions=stated)
        parts: tuple[Part, ...] = ("experts",) if dtype == "mxfp4" and self.experts else LAYER_PARTS
        quantization = (Quantization(dtype, WEIGHT_BITS[dtype], parts),) * (dtype != "bf16")
        return replace(self, quantization=quantization, assumptions=stated)

    def tp_choices(self) -> list[int]:
        """Return the tensor-parallel sizes that give every rank the same whole heads."""
        shapes = {self.attention_of(group) for group in self.attention_groups}
        split = [shape.query_heads for shape in shapes]
        split_or_copied = [shape.kv_heads for shape in shapes]
        if self.latent and self.latent.output_rank:
            split.append(self.latent.output_groups)
        if state := self.recurrent:
            split.append(state.value_heads)
            is_one_group = state.rule == "mamba2" and state.key_heads == 1
            (split_or_copied if is_one_group else split).append(state.key_heads)
        return [
            tp
            for tp in range(1, min(split) + 1)
            if all(heads % tp == 0 for heads in split)
            and all(heads % tp == 0 or tp % heads == 0 for heads in split_or_copied)
        ]

    def kv_format(self, kv_dtype: str | None = None, tp: int = 1) -> KvFormat:
        kv_dtype = kv_dtype or self.kv_dtype
        if kv_dtype not in KV_DTYPES:
            raise unknown_name("KV dtype", kv_dtype, KV_DTYPES)
        if kv_dtype != "fp8" and self.is_compressed:
            raise InputError(f"{self.name} keeps its KV cache only in fp8. Use --kv-dtype fp8.")
        if tp not in (choices := self.tp_choices()):
            raise InputError(
                f"--tp {tp} can't split the attention heads of {self.name} evenly. "
                f"Choose from: {', '.join(map(str, choices))}."
            )
        return KvFormat(kv_dtype, tp)

    def kv_bytes_per_token(self, kv_dtype: str | None = None, tp: int = 1) -> int:
        return self.token_bytes(self.kv_format(kv_dtype, tp))

    def token_bytes(self, form: KvFormat) -> int:
        """Return what each further token adds, summed over ranks.

        That is its KV in the full layers, or in all layers of a model that has none of those.
        """
        groups = [g for g in self.kv_groups if g.kind == "full"] or self.attention_groups
        return ceil(sum(g.layers * form.token_bytes(g, self.attention_of(g)) for g in groups))

    def decode_kv_bytes(self, tokens: Counts, form: KvFormat) -> Floats:
        """Return the KV that one token's attention over `tokens` reads, summed over ranks."""
        count, read_bytes = tokens.astype(np.float64), np.zeros(len(tokens))
        for group in self.attention_groups:
            if not group.is_compressor_state:
                kv_bytes, *key_bytes = map(float, form.entry_bytes(group, self.attention_of(group)))
                reads = kv_bytes * group.visible_entries(count)
                reads += sum(key_bytes) * (count // group.tokens_per_entry)
                read_bytes += (group.layers + group.sharing_layers) * reads
        return read_bytes * (form.tp // form.dcp)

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
        return sum(self.group_flops(group, count) for group in self.kv_groups)

    def group_flops(self, group: KvGroup, tokens: int | Floats) -> int | Floats:
        """Return the part of `attention_flops` that is spent in this group's layers."""
        if self.recurrent and not group.is_attention:
            return group.layers * self.recurrent.flops_per_token * tokens
        if group.is_compressor_state:
            return 0
        pair_flops = self.attention_of(group).pair_flops(bool(group.selected_entries))
        flops = (group.layers + group.sharing_layers) * pair_flops * group.attended_pairs(tokens)
        if indexer := group.indexer:
            score_flops = 2 * indexer.heads * indexer.head_size
            flops += group.layers * score_flops * group.causal_pairs(tokens)
        return flops

    @property
    def approximations(self) -> tuple[Notice, ...]:
        """Where this model's figures aren't exact."""
        messages = {}
        if self.latent and not self.is_sparse:
            messages["latent_attention"] = (
                "prefill FLOPs leave out expanding cached latents into keys and values, so a hit "
                "saves a little less than predicted."
            )
        if self.multimodal:
            messages["text_model_only"] = (
                "only the language model is sized. Its image or audio encoder gets an allowance "
                "of memory, and its time isn't counted."
            )
        notices = (Notice(code, f"{self.name}: {text}") for code, text in messages.items())
        return (*notices, *self.assumptions)

    def _matrices(self) -> Iterator[tuple[int, Matrix]]:
        """Yield every matrix with the number of layers that have it."""
        size, gated, small = self.hidden_size, self.gated_mlp, self.layer_embedding_size
        for group in self.kv_groups:
            yield from ((group.layers, matrix) for matrix in self.matrices_of(group))
            queries = self.attention_of(group).query_matrices(size)
            yield from ((group.sharing_layers, m) for m in queries if group.sharing_layers)
        for block in filter(None, (*self.mlps, self.experts)):
            yield from ((block.layers, matrix) for matrix in block.matrices(size, gated))
        yield 1, Matrix("lm_head", size, self.vocab_size, "head")
        if not self.tied_embeddings:
            yield 1, Matrix("embed_tokens", self.vocab_size, size, "embeddings")
        if small:
            yield self.layers, Matrix("embed_per_layer", self.vocab_size, small, "embeddings")
            yield self.layers, Matrix("per_layer_projections", size, 3 * small, "gates", 1)


def _widened(tokens: int | Counts) -> int | Floats:
    """FLOPs overflow 64-bit integers, so count in Python ints or in floats."""
    return tokens.astype(np.float64) if isinstance(tokens, np.ndarray) else int(tokens)
