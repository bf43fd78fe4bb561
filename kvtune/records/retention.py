"""The result of `retention`. `results` are measured; a `choice` carries one over by arithmetic."""

from kvtune.records.common import Document, Record
from kvtune.records.recommendation import Gate


class Recall(Record):
    """The facts planted at one depth, from 0 (the prompt's start) to 1."""

    depth_ratio: float
    recalled: int
    asked: int


class RetentionResult(Record):
    """One method at one budget, a share of the text. Comparisons are with the full cache."""

    method: str
    budget: float
    budget_tokens: int
    kv_bytes: int  # of the tensors held for the text, scales included
    size_ratio: float  # of a full 16-bit cache
    perplexity: float
    perplexity_by_part: list[float]  # each fifth of the text
    kl_divergence_nats: float
    top1_agreement_ratio: float
    first_tokens_attention_ratio: float
    recall: list[Recall]
    quality_loss_ratio: float  # the rise in perplexity or the share of facts lost, if larger


class Choice(Record):
    """The smallest cache within the limit, for a request to the target model."""

    method: str
    budget: float
    request_bytes: int
    full_request_bytes: int
    concurrent_requests: int
    full_concurrent_requests: int
    shares_prefixes: bool
    engine_args: dict[str, list[str]]  # by engine; empty if none can be told to use it


class Retention(Document, kw_only=True):
    """What lossy KV caches cost a model in quality, and the smallest that keeps it."""

    full: RetentionResult
    results: list[RetentionResult]
    choice: Choice | None
    gates: list[Gate]
