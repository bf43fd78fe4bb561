"""The result of `recommend`."""

from typing import Annotated

from msgspec import Meta, field

from kvtune.records.choices import (
    ArrivalRule,
    EngineName,
    HitRule,
    Objective,
    Placement,
    RouterName,
    SchedulePolicy,
)
from kvtune.records.common import CacheResult, Record, Settings, TraceDocument
from kvtune.records.latency import GoalResult
from kvtune.records.sizing import Sizing

MOST_REPLICAS = 1024

_Count = Annotated[int, Meta(ge=1, le=2**22)]


class TierResult(Record):
    """One tier of a simulated plan.

    `waited_demotions` counts the requests that had to push blocks down into it to make room.
    """

    tier: str
    policy: str
    placement: Placement | None
    capacity_blocks: int
    capacity_bytes: int
    hit_tokens: int
    written_bytes: int
    waited_demotions: int
    load_time_s: float
    filled: bool


class TierAdvice(TierResult):
    """`granularity` is the coarsest unit of eviction that costs LRU almost nothing here."""

    granularity: str | None
    reasons: list[str]
    verdict: str = ""


class SkippedTier(Record):
    """A tier that was given, but that the plan and its flags go without."""

    tier: str
    code: str  # also that of a warning
    verdict: str


class PlanResult(Record):
    """A simulated plan. Ratios, latencies and cost are the fleet's; totals are per replica.

    `prefill_time_s` is computing plus loading, and `gpu_time_s` what of that occupies the GPUs.
    """

    tiers: list[TierResult]
    token_hit_ratio: float
    compute_saved_ratio: float
    prefill_time_s: float
    ttft_p99_s: float
    # Stored plans may lack these.
    ttft_p90_s: float = 0.0
    ttft_p50_s: float = 0.0
    ttft_mean_s: float = 0.0
    gpu_time_s: float = 0.0
    input_tokens: int = 0
    cost_per_day: float | None = None
    goals: list[GoalResult] = field(default_factory=list)

    def hit_ratio_of(self, tier: TierResult) -> float:
        """One tier's part of `token_hit_ratio`."""
        all_tokens = sum(each.hit_tokens for each in self.tiers)
        return self.token_hit_ratio * tier.hit_tokens / (all_tokens or 1)


class Gain(Record):
    """The share of an objective by which one plan beats another.

    `ratio` is over the whole trace. The rest is over its later part, which the search didn't see,
    with a 95% interval; that part may be too short to have one.
    """

    objective: Objective
    ratio: float
    later_ratio: float
    low_ratio: float | None
    high_ratio: float | None


class Headroom(CacheResult):
    """A replay of Belady's oracle on one cache as large as all tiers of all replicas together."""

    prefill_time_s: float


class Gate(Record):
    """`value` is held against `limit`, and `message` says so in words."""

    name: str
    passed: bool
    value: float | None  # None for a latency that never ends
    limit: float
    message: str


class Launch(Record):
    """How to apply a plan. `sidecar` is the whole command of a cache server, if one is needed."""

    engine: str  # with its version
    args: list[str]
    environment: dict[str, str]
    sidecar: list[str]
    notes: list[str]
    program: list[str] = field(default_factory=list)  # what `args` follow
    shared_store: list[str] = field(default_factory=list)  # the command, for once in a fleet


class RouterLaunch(Record):
    """How to get a router: `command` starts it, or `config` is the file that sets it up."""

    product: str
    summary: str
    command: list[str]
    config: Settings | None
    notes: list[str]


class Load(Record):
    """The fleet under the recommended plan."""

    replicas: int  # that prefill
    router: RouterName
    input_share_ratio: float  # of the trace's input tokens, that the mean replica gets
    pinned_hbm_ratio: float  # held by running requests, on average
    ttft_p90_s: float  # queueing included
    overloaded: bool


class PlannedSettings(Record):
    """What `--plan` reads of a plan's settings. Stored plans may lack the optional."""

    model: str
    active_weights: int
    gpu: str
    tp: _Count
    kv_dtype: str
    engine: EngineName
    replicas: Annotated[int, Meta(ge=1, le=MOST_REPLICAS)]
    utilization: float
    dram_load_bytes_per_s: float
    ssd_load_bytes_per_s: float
    calibration_device: str | None
    hit_rule: HitRule = HitRule.PREFIX
    min_gain: float = 0.01
    model_source: str | None = None
    model_description: str | None = None
    weight_dtype: str | None = None
    state_dtype: str = "auto"
    ep: _Count = 1
    attention_dp: _Count = 1
    dcp: _Count = 1
    gpu_memory_utilization: Annotated[float, Meta(gt=0, le=1)] | None = None
    router: RouterName | None = None
    page_tokens: _Count | None = None
    max_num_batched_tokens: _Count | None = None
    max_num_seqs: _Count | None = None
    reserve_full_isl: bool | None = None
    async_scheduling: bool | None = None
    prefill_first: bool | None = None
    scheduler_recv_interval: _Count | None = None
    watermark: Annotated[float, Meta(ge=0, lt=1)] | None = None
    cache_aware_admission_window: Annotated[int, Meta(ge=0, le=2**22)] | None = None
    schedule_policy: SchedulePolicy | None = None
    arrivals: ArrivalRule = ArrivalRule.TIMED
    prefill_replicas: Annotated[int, Meta(ge=0, le=MOST_REPLICAS)] = 0
    decode_tp: _Count | None = None
    decode_ep: _Count | None = None
    decode_attention_dp: _Count | None = None


class Recommendation(TraceDocument, kw_only=True):
    """A policy per tier. `gain_ratio` is the share of the default's prefill time that it saves.

    `alternatives` ran on the fleet, like the plan. `screened` were only replayed, as were the two
    bounds: `lru_equivalent_bytes`, the LRU cache that would save as much compute, and
    `unrestricted_gain_ratio`, the least that an engine without limits could gain on top.
    `regret_ratio` is the gain over `running`, or over the default if that is null. `reading` has
    the options with which the trace was read.
    """

    tiers: list[TierAdvice]
    recommended: PlanResult
    default: PlanResult
    running: PlanResult | None
    gain_ratio: float
    gains: list[Gain]
    regret_ratio: float
    unrestricted_gain_ratio: float | None
    lru_equivalent_bytes: int | None
    uncached_prefill_time_s: float
    headroom: Headroom
    alternatives: list[PlanResult]
    sizing: Sizing
    engine_args: list[str]
    launch: Launch | None
    gates: list[Gate]
    load: Load | None = None
    skipped_tiers: list[SkippedTier] = field(default_factory=list)
    screened: list[PlanResult] = field(default_factory=list)
    reading: Settings = field(default_factory=dict)
    decode_launch: Launch | None = None  # `launch` is then that of the prefill replicas
    router_launch: RouterLaunch | None = None
