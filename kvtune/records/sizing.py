"""How large each tier should be, and what it is worth."""

from typing import Literal

from msgspec import field

from kvtune.records.common import CacheResult, Record
from kvtune.records.prices import Prices

KNEE_SHARE = 0.9  # of the prefill time that a tier could save at any size

Verdict = Literal["pays", "too_slow", "little_to_gain", "too_dear", "unsupported"]


class SizingGoals(Prices, kw_only=True):
    """What the user asked for."""

    target_hit_ratio: float | None = None
    min_gain: float = 0.01


class ReplayedSize(Record):
    """A size for one tier, and what it gave with the engine's default policies.

    `trace_limited`: so much of the trace goes by before it is full that a longer one may differ.
    """

    capacity_blocks: int
    capacity_bytes: int
    token_hit_ratio: float
    prefill_time_s: float
    trace_limited: bool
    ttft_p90_s: float = 0.0


class TierKnee(Record):
    """`knee` is the smallest size that saves 90% of the prefill time that any size would.

    That is net of load time, under the tiers above and with none below. It is None where no size
    of this tier saves `min_gain`.
    """

    tier: str
    given_bytes: int
    knee: ReplayedSize | None


class Target(Record):
    """The least of `tier`, under the tiers above it, that reaches the target.

    `size` is None above the ceiling. If `reached` is false, it is the largest size replayed.
    """

    token_hit_ratio: float
    ceiling_hit_ratio: float
    met_by_plan: bool
    reached: bool
    tier: str | None
    size: ReplayedSize | None


class Fp8Gain(Record):
    """The recommended plan in the same bytes, with an 8-bit KV cache. Quality isn't measured."""

    capacity_factor: float
    token_hit_ratio: float
    prefill_time_s: float
    load_time_s: float
    gain_ratio: float


class SsdWear(Record):
    """Drive writes are those of a drive exactly as large as the tier.

    `bandwidth_factor` is the mean rate of writes over the SSD's bandwidth.
    """

    written_bytes_per_day: float
    drive_writes_per_day: float
    bandwidth_factor: float


class Worth(Record):
    """The GPU time that a tier saves, against the price of its memory."""

    saved_money_per_day: float
    cost_money_per_day: float | None
    net_money_per_day: float | None


class TierWorth(Worth):
    """A given tier, against the tiers above it alone."""

    tier: str


class Savings(Record):
    """The recommended plan's, per replica, and never more than a replica has in a day.

    `busy_replicas` is its GPU time in prefill over the trace's duration.
    """

    gpu_hours_per_day_vs_default: float
    gpu_hours_per_day_vs_no_cache: float
    money_per_day_vs_default: float | None
    money_per_day_vs_no_cache: float | None
    tiers: list[TierWorth]
    busy_replicas: float


class Addition(Record, kw_only=True):
    """A tier that wasn't given, against the default plan. Only one that pays has a size.

    With a price, that size nets most, to within about 15%. Without one, it is the tier's knee.
    `estimated_half_gain_bytes` saves half as much, going by the LRU curve alone.
    """

    tier: str
    verdict: Verdict
    refusal: str | None = None
    size: ReplayedSize | None = None
    gain_ratio: float | None = None
    estimated_half_gain_bytes: int | None = None
    gpu_hours_saved_per_day: float | None = None
    worth: Worth | None = None
    ssd_wear: SsdWear | None = None


class Sizing(Record):
    """All simulated. Figures per day are None for a trace without duration.

    `lru_curve` is one plain LRU cache with nothing pinned, up to the size that hits every reuse.
    """

    goals: SizingGoals
    duration_s: float
    knees: list[TierKnee]
    target: Target | None
    additions: list[Addition]
    fp8: Fp8Gain | None
    ssd_wear: SsdWear | None
    savings: Savings | None
    lru_curve: list[CacheResult] = field(default_factory=list)
