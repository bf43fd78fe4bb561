"""The result of `explain`."""

from enum import StrEnum
from typing import Literal

from kvtune.records.choices import BreakKind
from kvtune.records.common import Record, TraceDocument
from kvtune.records.recommendation import Gate


class Cause(StrEnum):
    """Why an input token was computed."""

    NEW = "new"
    CHANGED_PREFIX = "changed_prefix"
    EVICTED = "evicted"
    NOT_ADMITTED = "not_admitted"
    OTHER_REPLICA = "other_replica"
    STILL_COMPUTING = "still_computing"
    ROUNDING = "rounding"
    NO_RESUME_POINT = "no_resume_point"
    KEPT_APART = "kept_apart"


class Confidence(StrEnum):
    HIGH = "high"  # the text shows it
    MEDIUM = "medium"  # turns part from the one before them
    LOW = "low"  # a shared prefix gave way to other prompts


class CauseTotal(Record):
    cause: Cause
    tokens: int
    prefill_time_s: float | None  # of all replicas together; None without a model


class TierHits(Record):
    tier: str  # or "unlimited"
    hit_tokens: int


class Eviction(Record):
    """Evicted tokens, by the tier that they left last. Times are medians.

    An LRU cache of `kept_by_tokens` on each replica, resume points apart, would keep 90% of them.
    """

    tier: str
    tokens: int
    idle_s: float  # since their last use
    evicted_before_s: float | None  # None where vLLM's pool of slots doesn't say
    kept_by_tokens: int
    kept_by_bytes: int


class Finding(Record, kw_only=True):
    """Requests of one sender that break their prefix in one way.

    `example_request` parts from `earlier_request`. Both count from 0, in order of arrival.
    """

    kind: BreakKind
    tenant: str | None
    model: str | None
    request_type: str | None
    since_s: float
    position_tokens: int  # in the example, rounded down to a block
    place: str | None  # where there is text
    confidence: Confidence
    requests: int
    lost_tokens: int
    lost_gpu_hours_per_day: float | None  # at the rate since it began
    example_request: int
    earlier_request: int
    text: list[str] | None  # of both where they part, earlier first; only with --show-text
    message: str


class Breakdown(Record):
    """The input tokens of some requests. `cause_tokens` leaves out causes that have none."""

    input_tokens: int
    hit_tokens: int
    cause_tokens: dict[Cause, int]


class Window(Breakdown):
    start_s: float
    served_hit_ratio: float | None


class TenantBreakdown(Breakdown):
    tenant: str | None  # None for all the others together


class ExplainedRemedy(Record):
    """One change, and the simulation's figures with it."""

    cause: Cause
    change: str
    token_hit_ratio: float
    saved_prefill_time_s: float | None
    ttft_p90_s: float | None


class ServedHits(Record):
    """The log's own counts against the simulation, over the requests that have one."""

    requests: int
    served_hit_ratio: float
    expected_hit_ratio: float
    explanation: Literal["agree", "smaller_cache", "blind_router", "restart", "more", "unknown"]
    since_s: float | None
    cache_tokens: int | None  # that a smaller cache would have, over all replicas
    replicas: int | None  # that a blind router would choose from
    message: str


class Explanation(TraceDocument, kw_only=True):
    """`hit_tokens` and the tokens of all `causes` add up to the trace's input tokens."""

    is_unlimited: bool
    hit_tokens: int
    tiers: list[TierHits]
    causes: list[CauseTotal]
    evictions: list[Eviction]
    findings: list[Finding]
    more_findings: int  # that were left out, each smaller than the last one here
    remedies: list[ExplainedRemedy]
    ttft_p90_s: float | None
    timeline: list[Window]
    tenants: list[TenantBreakdown]
    served: ServedHits | None
    gates: list[Gate]
