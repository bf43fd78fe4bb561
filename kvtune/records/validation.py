"""The result of `validate`."""

from enum import StrEnum
from typing import Literal

from kvtune.records.common import Record, TraceDocument
from kvtune.records.latency import GoalResult


class Verdict(StrEnum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"


class ArmTier(Record):
    tier: str
    policy: str
    simulated_hit_tokens: int
    measured_hit_tokens: int
    measured_load_time_s: float


class Arm(Record):
    """One plan on the window. Times are loading plus prefill, scaled to the whole replica.

    With a server, times are the sum of the TTFTs, and only the first arm has measurements.
    """

    name: str
    tiers: list[ArmTier]
    simulated_hit_tokens: int
    measured_hit_tokens: int | None
    predicted_time_s: float | None
    measured_time_s: float | None
    repeat_times_s: list[float]
    ttft_p50_s: float | None
    ttft_p90_s: float | None
    ttft_p99_s: float | None
    decode_step_s: float | None
    stale_pages: int
    priced_time_s: float = 0.0  # the part of `measured_time_s` for work that has no kernel


class Gain(Record):
    """The share of the second arm's time that the first saves, with a 95% interval."""

    predicted_for_trace_ratio: float
    predicted_ratio: float
    measured_ratio: float
    low_ratio: float
    high_ratio: float


class FailureKind(StrEnum):
    UNAUTHORIZED = "unauthorized"
    TOO_LONG = "too_long"
    RATE_LIMITED = "rate_limited"
    REFUSED = "refused"
    REDIRECTED = "redirected"
    SERVER_ERROR = "server_error"
    NO_CONNECTION = "no_connection"
    TIMEOUT = "timeout"
    BROKEN_STREAM = "broken_stream"
    INTERRUPTED = "interrupted"


class Failures(Record):
    """`message` is the first one's, and may quote the server."""

    kind: FailureKind
    requests: int
    message: str


class Latencies(Record):
    """As a client sees them."""

    ttft_p50_s: float
    ttft_p90_s: float
    ttft_p99_s: float
    tpot_mean_s: float | None


class ServerRun(Record, kw_only=True):
    """What a server did with the trace. Tokens, hits and latencies are of the answered requests."""

    reason: str  # for the verdict
    planned_requests: int
    sent_requests: int
    answered_requests: int
    failures: list[Failures]
    was_interrupted: bool
    duration_s: float
    late_p99_s: float  # by which the client was behind its schedule
    input_tokens: int
    other_input_tokens: int | None  # that the server counted besides
    hit_source: Literal["usage", "metrics"] | None
    token_hit_ratio: float | None
    measured: Latencies | None
    predicted: Latencies | None
    goals: list[GoalResult]  # those of the plan's that the simulation meets, as measured


class Validation(TraceDocument, kw_only=True):
    """`failed_checks` says why the replay itself can't be trusted, if it can't.

    With --url there is a `server` and no `gain`.
    """

    device: str
    verdict: Verdict
    gain: Gain | None
    max_attention_error: float | None
    failed_checks: list[str]
    arms: list[Arm]
    server: ServerRun | None = None
