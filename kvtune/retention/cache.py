"""A KV cache that attends, evicts and quantizes, one chunk of tokens at a time."""

import math
from copy import copy
from typing import Self

import torch
from torch import Tensor

from kvtune.retention.eviction import SINK_TOKENS, Eviction
from kvtune.retention.storage import Store


class LayerCache:
    """A chunk sees what is cached and itself. Afterwards the cache is cut back to its budget."""

    def __init__(
        self, stores: tuple[Store, Store], eviction: Eviction | None, rope_frequencies: Tensor
    ) -> None:
        self.keys, self.values = stores
        self.eviction, self.rope_frequencies = eviction, rope_frequencies
        self.seen_tokens = 0
        self.positions = self.accumulated = torch.empty(0)  # [sequence, KV head, token]
        self.sink_attention = 0.0  # summed over the queries after the first tokens

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """Tensors are [sequence, head, token, channel], and already rotated."""
        sequences, kv_heads, tokens, channels = key.shape
        new_positions = torch.arange(tokens, device=key.device) + self.seen_tokens
        self._append(key, value, new_positions.expand(sequences, kv_heads, -1))

        grouped = query.float().reshape(sequences, kv_heads, -1, channels)
        logits = grouped @ self._placed_keys().transpose(2, 3) * scaling
        logits = logits.unflatten(2, (-1, tokens))
        is_later = new_positions[:, None] < new_positions
        logits[..., -tokens:].masked_fill_(is_later, -math.inf)
        weights = logits.softmax(dim=-1)
        output: Tensor = weights.flatten(2, 3) @ self.values.read()

        self._note(weights.mean(dim=2), new_positions)
        return output.reshape(query.shape).to(query.dtype)

    def size_bytes(self) -> int:
        return self.keys.size_bytes() + self.values.size_bytes()

    def snapshot(self) -> Self:
        twin = copy(self)
        twin.keys, twin.values = copy(self.keys), copy(self.values)
        return twin

    def _append(self, key: Tensor, value: Tensor, positions: Tensor) -> None:
        self.keys.append(key)
        self.values.append(value)
        accumulated = torch.zeros(positions.shape, device=key.device)
        if self.seen_tokens:
            positions = torch.cat((self.positions, positions), dim=2)
            accumulated = torch.cat((self.accumulated, accumulated), dim=2)
        self.positions, self.accumulated = positions, accumulated
        self.seen_tokens += key.shape[2]

    def _placed_keys(self) -> Tensor:
        """Rotary attention sees only distances, so renumbering moves keys up to close the gaps."""
        keys, held = self.keys.read(), self.positions.shape[2]
        if not (self.eviction and self.eviction.renumbers) or held == self.seen_tokens:
            return keys
        gapless = torch.arange(self.seen_tokens - held, self.seen_tokens, device=keys.device)
        angles = (gapless - self.positions)[..., None] * self.rope_frequencies
        cos, sin, (first, second) = angles.cos(), angles.sin(), keys.chunk(2, dim=-1)
        return torch.cat((first * cos - second * sin, second * cos + first * sin), dim=-1)

    def _note(self, attention: Tensor, query_positions: Tensor) -> None:
        on_sinks = (attention * (self.positions < SINK_TOKENS)[:, :, None]).sum(dim=3)
        self.sink_attention += float(on_sinks.mean((0, 1))[query_positions >= SINK_TOKENS].sum())
        self.accumulated = self.accumulated + attention.sum(dim=2)
        if self.eviction and self.positions.shape[2] > self.eviction.budget_tokens:
            scores = self.eviction.scores(self.positions, attention, self.accumulated)
            kept = scores.topk(self.eviction.budget_tokens).indices.sort().values
            self.keys.keep(kept)
            self.values.keep(kept)
            self.positions = self.positions.gather(2, kept)
            self.accumulated = self.accumulated.gather(2, kept)
