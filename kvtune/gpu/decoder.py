"""Decoder layers of the real shapes, with random weights. They give times, not text."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from kvtune.gpu.shape import Shape

Attend = Callable[[int, Tensor], None]  # takes a layer's number and queries


@dataclass(frozen=True)
class _Mlp:
    up: Tensor  # [experts, hidden, width, doubled if gated]
    down: Tensor  # [experts, width, hidden]


@dataclass(frozen=True)
class _Layer:
    projections: list[Tensor]
    router: Tensor
    routed: _Mlp
    shared: _Mlp


def layer_weights(shape: Shape, tokens: int | None = None) -> int:
    """Count a layer's weights, or those that a step of `tokens` tokens reads."""
    experts = shape.experts if tokens is None else _busy_experts(shape, tokens)
    attention = sum(inputs * outputs for inputs, outputs in shape.projections)
    mlp = (3 if shape.gated_mlp else 2) * (experts * shape.mlp_width + shape.shared_mlp_width)
    return attention + shape.hidden_size * (mlp + shape.experts)


class Decoder:
    """Tokens are spread evenly over the experts, which is the best case for a real router."""

    def __init__(self, shape: Shape, device: torch.device) -> None:
        self._shape = shape
        self._generator = torch.Generator(device).manual_seed(0)
        self._device = device
        self._layers = [
            _Layer(
                projections=[self._weights(*size) for size in shape.projections],
                router=self._weights(shape.hidden_size, shape.experts),
                routed=self._new_mlp(shape.experts, shape.mlp_width),
                shared=self._new_mlp(1, shape.shared_mlp_width),
            )
            for _ in range(shape.layers)
        ]

    def activations(self, tokens: int) -> Tensor:
        """Wide enough for the queries, and for the input of any projection."""
        shape = self._shape
        widths = (inputs for inputs, _ in shape.projections)
        return self._random(tokens, max(shape.query_heads * shape.head_size, *widths))

    def forward(self, activations: Tensor, attend: Attend) -> Tensor:
        """Attention runs on random queries, and on the K and V that a token's id dictates.

        So its projections only take their time, and their results are dropped.
        """
        shape = self._shape
        hidden = activations[:, : shape.hidden_size]
        queries = activations[:, : shape.query_heads * shape.head_size]
        for number, layer in enumerate(self._layers):
            first, *middle, last = layer.projections
            torch.mm(_norm(hidden), first)
            for projection in middle:
                torch.mm(activations[:, : len(projection)], projection)
            attend(number, queries.unflatten(1, (shape.query_heads, -1)))
            hidden = torch.addmm(hidden, activations[:, : len(last)], last)
            normed = _norm(hidden)
            hidden = hidden + self._routed(layer, normed)
            if shape.shared_mlp_width:
                hidden = hidden + self._mlp(layer.shared, normed[None])[0]
        return hidden

    def _routed(self, layer: _Layer, hidden: Tensor) -> Tensor:
        shape, tokens = self._shape, len(hidden)
        if shape.experts == 1:
            return self._mlp(layer.routed, hidden[None])[0]
        gates = (hidden @ layer.router).softmax(-1).topk(shape.experts_per_token).values
        visits, experts = tokens * shape.experts_per_token, _busy_experts(shape, tokens)
        visitors = torch.arange(-(-visits // experts) * experts, device=hidden.device) % tokens
        outputs = self._mlp(layer.routed, hidden[visitors].unflatten(0, (experts, -1)))
        by_choice = outputs.flatten(0, 1)[:visits].unflatten(0, (-1, tokens))
        mixed: Tensor = torch.bmm(gates[:, None], by_choice.transpose(0, 1))[:, 0]
        return mixed

    def _mlp(self, mlp: _Mlp, by_expert: Tensor) -> Tensor:
        inner = torch.bmm(by_expert, mlp.up[: len(by_expert)])
        if self._shape.gated_mlp:
            gate, value = inner.chunk(2, -1)
            return torch.bmm(functional.silu(gate) * value, mlp.down[: len(by_expert)])
        return torch.bmm(functional.gelu(inner), mlp.down[: len(by_expert)])

    def _new_mlp(self, experts: int, width: int) -> _Mlp:
        hidden, inner = self._shape.hidden_size, width * (2 if self._shape.gated_mlp else 1)
        return _Mlp(self._weights(experts, hidden, inner), self._weights(experts, width, hidden))

    def _weights(self, *size: int) -> Tensor:
        return self._random(*size).mul_(max(size[-2], 1) ** -0.5)

    def _random(self, *size: int) -> Tensor:
        dtype = getattr(torch, self._shape.dtype)
        return torch.randn(size, generator=self._generator, device=self._device, dtype=dtype)


def _busy_experts(shape: Shape, tokens: int) -> int:
    return min(shape.experts, tokens * shape.experts_per_token)


def _norm(hidden: Tensor) -> Tensor:
    return functional.rms_norm(hidden, hidden.shape[-1:])
