"""The result of `validate`."""

from enum import StrEnum

from kvtune.records.common import Record, TraceDocument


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
    """One plan on the window. Times are loading plus prefill, scaled to the whole replica."""

    name: str
    tiers: list[ArmTier]
    simulated_hit_tokens: int
    measured_hit_tokens: int
    predicted_time_s: float
    measured_time_s: float
    repeat_times_s: list[float]
    ttft_p50_s: float
    ttft_p90_s: float
    ttft_p99_s: float
    decode_step_s: float
    stale_pages: int
    priced_time_s: float = 0.0  # the part of `measured_time_s` for work that has no kernel


class Gain(Record):
    """The share of the second arm's time that the first saves, with a 95% interval."""

    predicted_for_trace_ratio: float
    predicted_ratio: float
    measured_ratio: float
    low_ratio: float
    high_ratio: float


class Validation(TraceDocument, kw_only=True):
    """`failed_checks` says why the replay itself can't be trusted, if it can't."""

    device: str
    verdict: Verdict
    gain: Gain
    max_attention_error: float | None
    failed_checks: list[str]
    arms: list[Arm]
