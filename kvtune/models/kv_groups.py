"""Layers that keep and read their cache in the same way."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kvtune.models.layers import Attention, Indexer, OrZero, Positive

Counts = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
KvKind = Literal["full", "windowed", "chunked", "recurrent"]


@dataclass(frozen=True)
class KvGroup:
    """A model's layers of one kind and shape. Recurrent ones keep a state in place of tokens' KV.

    A group with a `compress_ratio` is a further cache of layers that another group counts. If it
    is full, it has one entry for that many tokens. If it is windowed, it has what the compressor
    still needs of the last tokens, which nothing attends to.
    """

    kind: KvKind
    layers: Positive
    window_tokens: OrZero = 0  # or the chunk of a chunked layer; 0: neither
    attention: Attention | None = None  # None: the model's
    selected_entries: OrZero = 0  # that a token attends to in sparse attention; 0: all
    indexer: Indexer | None = None  # a sparse layer without one reuses an earlier one's choice
    sharing_layers: OrZero = 0  # further layers that read these layers' KV and keep none
    compress_ratio: OrZero = 0

    @property
    def is_attention(self) -> bool:
        return self.kind != "recurrent"

    @property
    def is_compressor_state(self) -> bool:
        return bool(self.compress_ratio) and self.kind == "windowed"

    @property
    def tokens_per_entry(self) -> int:
        return self.compress_ratio if self.compress_ratio and self.kind == "full" else 1

    @property
    def compressor_overlap(self) -> int:
        """How many entries a token goes into."""
        return 2 if self.compress_ratio == 4 else 1

    def visible_entries(self, tokens: Floats) -> Floats:
        """Return how many cached entries the last of `tokens` tokens attends to."""
        if self.kind == "chunked":
            return np.minimum(tokens, (tokens - 1) % self.window_tokens + 1)
        entries, most = tokens // self.tokens_per_entry, self.window_tokens or self.selected_entries
        return np.minimum(entries, most) if most else entries

    def attended_pairs(self, tokens: int | Floats) -> int | Floats:
        """Return the sum of `visible_entries` over a prompt's first `tokens` positions."""
        if self.kind == "chunked":
            chunk = self.window_tokens
            return tokens // chunk * self.causal_pairs(chunk) + self.causal_pairs(tokens % chunk)
        most = self.window_tokens or self.selected_entries
        if not most:
            return self.causal_pairs(tokens)
        span = most * self.tokens_per_entry
        growing = min(tokens, span) if isinstance(tokens, int) else np.minimum(tokens, span)
        return self.causal_pairs(growing) + (tokens - growing) * most

    def causal_pairs(self, tokens: int | Floats) -> int | Floats:
        """Return the pairs of a prompt's first `tokens` tokens with every entry up to them."""
        ratio = self.tokens_per_entry
        if ratio == 1:
            return tokens * (tokens + 1) // 2
        entries = tokens // ratio
        return ratio * entries * (entries - 1) // 2 + entries * (tokens - entries * ratio + 1)
