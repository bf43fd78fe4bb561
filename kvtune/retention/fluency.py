"""How well a model predicts a text, against how it does with a full cache."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kvtune.retention.cache import LayerCache
from kvtune.retention.eviction import SINK_TOKENS
from kvtune.retention.model import LanguageModel

_SCORED_AT_ONCE = 128  # a whole text's logits can take gigabytes


@dataclass(frozen=True)
class Reading:
    hidden: Tensor  # [sequence, token, channel]
    kv_bytes: int  # the most that was held between two chunks
    sink_attention_ratio: float


@dataclass(frozen=True)
class Fluency:
    """By predicted token."""

    log_loss_nats: Tensor
    divergence_nats: Tensor
    agrees: Tensor


def read_through(
    model: LanguageModel,
    ids: Tensor,
    caches: list[LayerCache],
    chunk_tokens: int,
    on_tokens: Callable[[int], None] = lambda tokens: None,
) -> Reading:
    hidden, kv_bytes = [], 0
    for chunk in ids.split(chunk_tokens, dim=1):
        hidden.append(model.read(chunk, caches))
        kv_bytes = max(kv_bytes, sum(cache.size_bytes() for cache in caches))
        on_tokens(chunk.numel())
    queries = len(caches) * (ids.shape[1] - SINK_TOKENS)
    on_sinks = sum(cache.sink_attention for cache in caches)
    return Reading(torch.cat(hidden, dim=1), kv_bytes, on_sinks / queries)


def fluency_of(model: LanguageModel, ids: Tensor, reading: Reading, full: Reading) -> Fluency:
    """`ids` is one sequence."""
    columns = ids[0, 1:], reading.hidden[0, :-1], full.hidden[0, :-1]
    parts = []
    for targets, hidden, full_hidden in zip(
        *(c.split(_SCORED_AT_ONCE) for c in columns), strict=True
    ):
        ours, theirs = model.log_probabilities(hidden), model.log_probabilities(full_hidden)
        log_loss = -ours.gather(1, targets[:, None])[:, 0]
        divergence = (theirs.exp() * (theirs - ours)).sum(dim=1)
        parts.append((log_loss, divergence, ours.argmax(dim=1) == theirs.argmax(dim=1)))
    return Fluency(*(torch.cat(column).double() for column in zip(*parts, strict=True)))
