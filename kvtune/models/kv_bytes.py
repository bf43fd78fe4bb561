"""The bytes that one rank caches in one layer."""

from dataclasses import dataclass
from fractions import Fraction

from kvtune.models.kv_groups import KvGroup
from kvtune.models.layers import ACTIVATION_BYTES, FLOAT32_BYTES, Attention

KV_BITS: dict[str, int | Fraction] = {
    "bf16": 16,
    "fp8": 8,
    "int8": 8,
    "int4": 4,
    "nvfp4": Fraction(9, 2),
}
KV_DTYPES = tuple(KV_BITS)


@dataclass(frozen=True)
class KvFormat:
    """How a cache is stored and split over the ranks that share a request."""

    dtype: str
    tp: int = 1
    dcp: int = 1  # ranks that would hold copies take turns by token instead
    scaled_latent: bool = True  # a sparse model's fp8 latent is in DeepSeek's format

    def entry_bytes(self, group: KvGroup, attention: Attention) -> list[Fraction]:
        """Return an entry's bytes on one rank: its KV, then the indexer's if there is one."""
        indexer = group.indexer
        if group.is_compressor_state:  # a value and a score for each element to come
            sizes = [attention.head_elements, *([indexer.head_size] if indexer else [])]
            return [Fraction(2 * group.compressor_overlap * n * FLOAT32_BYTES) for n in sizes]
        kv_bytes = max(attention.kv_heads // self.tp, 1) * self._head_bytes(group, attention)
        return [kv_bytes, *([Fraction(indexer.key_bytes)] if indexer else [])]

    def token_bytes(self, group: KvGroup, attention: Attention) -> Fraction:
        """Return what a token takes in one layer, summed over ranks."""
        ranks = Fraction(self.tp, self.dcp)
        return ranks * sum(self.entry_bytes(group, attention)) / group.tokens_per_entry

    def _head_bytes(self, group: KvGroup, attention: Attention) -> Fraction:
        latent = attention.latent
        if latent and self.dtype == "fp8":
            # DeepSeek's formats leave the rotary part in bf16, and add scales.
            unscaled = latent.kv_rank + ACTIVATION_BYTES * latent.rope_size
            if latent.output_rank:
                return Fraction(unscaled + attention.head_elements // 64)
            if group.selected_entries and self.scaled_latent:
                return Fraction(unscaled + FLOAT32_BYTES * latent.kv_rank // 128)
        return Fraction(attention.head_elements * KV_BITS[self.dtype], 8)
