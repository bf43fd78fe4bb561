"""Which tokens stay. A method gives each cached token of each KV head a score; the lowest go."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

SINK_TOKENS = 4
_OBSERVED_QUERIES = 32
_POOLED_TOKENS = 7


class Eviction(ABC):
    """One layer's method. Tensors are [sequence, KV head, token], oldest token first."""

    renumbers: ClassVar[bool] = False  # positions count the cached tokens, not those of the text

    def __init__(self, budget_tokens: int, generator: torch.Generator) -> None:
        self.budget_tokens, self.generator = budget_tokens, generator

    @abstractmethod
    def scores(self, positions: Tensor, attention: Tensor, accumulated: Tensor) -> Tensor:
        """`attention` has the latest queries in its third place; `accumulated` sums all so far."""


class Window(Eviction):
    """The latest tokens."""

    def scores(self, positions: Tensor, attention: Tensor, accumulated: Tensor) -> Tensor:
        return positions.float()


class Sinks(Eviction):
    """StreamingLLM (Xiao et al., arXiv 2309.17453): the first four tokens, and the latest."""

    renumbers = True

    def scores(self, positions: Tensor, attention: Tensor, accumulated: Tensor) -> Tensor:
        return positions.float().masked_fill(positions < SINK_TOKENS, math.inf)


class HeavyHitters(Eviction):
    """H2O (Zhang et al., arXiv 2306.14048): half the latest tokens, half the most attended.

    Query heads that share a KV head add up their attention.
    """

    def scores(self, positions: Tensor, attention: Tensor, accumulated: Tensor) -> Tensor:
        return _with_latest(accumulated, self.budget_tokens // 2)


class SnapKv(Eviction):
    """SnapKV (Li et al., arXiv 2404.14469): what the latest queries attend to, with neighbours.

    The paper compresses once, when it has the question. This does so after every chunk.
    """

    def scores(self, positions: Tensor, attention: Tensor, accumulated: Tensor) -> Tensor:
        votes = attention[:, :, -_OBSERVED_QUERIES:].sum(dim=2)
        pooled = max_pool1d(votes, _POOLED_TOKENS, stride=1, padding=_POOLED_TOKENS // 2)
        return _with_latest(pooled, min(_OBSERVED_QUERIES, self.budget_tokens // 2))


class Random(Eviction):
    """Any tokens: the floor for a method that chooses."""

    def scores(self, positions: Tensor, attention: Tensor, accumulated: Tensor) -> Tensor:
        return torch.rand(positions.shape, generator=self.generator).to(positions.device)


def _with_latest(scores: Tensor, tokens: int) -> Tensor:
    kept = scores.clone()
    kept[..., -tokens:] = math.inf
    return kept


EVICTION_CLASSES: dict[str, type[Eviction]] = {
    "window": Window,
    "sinks": Sinks,
    "h2o": HeavyHitters,
    "snapkv": SnapKv,
    "random": Random,
}
