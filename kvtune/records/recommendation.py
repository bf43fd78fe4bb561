"""The result of `recommend`."""

from kvtune.records.choices import Objective, Placement, RouterName
from kvtune.records.common import CacheResult, Record, TraceDocument
from kvtune.records.sizing import Sizing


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


class PlanResult(Record):
    """A simulated hierarchy. `prefill_time_s` is computing plus loading, over all requests."""

    tiers: list[TierResult]
    token_hit_ratio: float
    compute_saved_ratio: float
    prefill_time_s: float
    ttft_p99_s: float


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
    """Belady's oracle on one cache as large as the tiers together, with nothing to load."""

    prefill_time_s: float


class Gate(Record):
    """`value` is held against `limit`, and `message` says so in words."""

    name: str
    passed: bool
    value: float
    limit: float
    message: str


class Launch(Record):
    """How to apply a plan. `sidecar` is the whole command of a cache server, if one is needed."""

    engine: str  # with its version
    args: list[str]
    environment: dict[str, str]
    sidecar: list[str]
    notes: list[str]


class Load(Record):
    """The fleet under vLLM's scheduler and default policies. The report is of one replica."""

    replicas: int
    router: RouterName
    input_share_ratio: float  # of the trace's input tokens, that this replica gets
    pinned_hbm_ratio: float  # held by running requests, on average
    ttft_p90_s: float  # queueing included
    overloaded: bool


class Recommendation(TraceDocument, kw_only=True):
    """A policy per tier. `gain_ratio` is the share of the default's prefill time that it saves.

    `lru_equivalent_bytes` is the one LRU cache that would save as much compute, if any would.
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
