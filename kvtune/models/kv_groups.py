"""Layers that keep and read their cache in the same way."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
KvKind = Literal["full", "windowed", "chunked", "recurrent"]


@dataclass(frozen=True)
class KvGroup:
    """All of a model's layers of one kind. Recurrent ones keep a state in place of tokens' KV."""

    kind: KvKind
    layers: int
    window_tokens: int = 0  # or the chunk of a chunked layer; 0: neither

    @property
    def is_attention(self) -> bool:
        return self.kind != "recurrent"

    def visible_tokens(self, tokens: int | Floats) -> int | Floats:
        """Return how many of `tokens` tokens the last one attends to, in an attention layer."""
        window = self.window_tokens
        if not window:
            return tokens
        return min(tokens, window) if isinstance(tokens, int) else np.minimum(tokens, window)

    def attended_pairs(self, tokens: int | Floats) -> int | Floats:
        """Return the sum of `visible_tokens` over a prompt's first `tokens` positions."""
        visible = self.visible_tokens(tokens)
        return visible * (visible + 1) // 2 + (tokens - visible) * visible
