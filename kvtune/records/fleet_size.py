"""The result of `size`. Every figure is simulated."""

from enum import StrEnum

from kvtune.records.choices import RouterName
from kvtune.records.common import Record, Settings, TraceDocument
from kvtune.records.latency import GoalResult
from kvtune.records.recommendation import Gate, Launch, RouterLaunch, TierResult


class Candidate(Record, kw_only=True):
    """A fleet that was simulated. Sizes are a replica's, but for the shared store's."""

    replicas: int  # as --replicas counts them, with those that only prefill
    prefill_replicas: int
    gpu: str
    tp: int
    gpus: int  # in the whole fleet
    kv_dtype: str
    router: RouterName
    dram_bytes: int
    ssd_bytes: int
    shared_bytes: int
    policies: dict[str, str]  # by tier
    token_hit_ratio: float | None  # None for a trace without ids
    ttft_p50_s: float
    ttft_p90_s: float
    ttft_p99_s: float
    tpot_mean_s: float | None
    rejected_requests: int
    goals: list[GoalResult]
    meets_slo: bool
    cost_per_month: float | None


class Bottleneck(StrEnum):
    """Where the requests that decide a goal spend most of their time."""

    LONG_PROMPTS = "long_prompts"  # on prefill that no cache could spare
    CACHE_MISSES = "cache_misses"  # on prefill of what had been computed before
    LOADING = "loading"  # on KV from a lower tier or from a prefill replica
    QUEUEING = "queueing"  # behind other requests
    PREFILL_STALLS = "prefill_stalls"  # in decode steps that others' prompts make long
    DECODING = "decoding"
    HBM = "hbm"  # they don't fit, and are refused


class Limit(Record):
    """What holds back a fleet of `replicas`: the pick less one, or the best of those that miss."""

    replicas: int
    goal: GoalResult
    bottleneck: Bottleneck
    time_ratio: float | None  # of those requests' time


class Floor(Record):
    """The best that any number of these replicas could do: each request alone, nothing evicted."""

    gpu: str
    tp: int
    kv_dtype: str
    goal: GoalResult
    over_limit_ratio: float  # of the requests, that take longer than the limit even so
    least_new_tokens: int | None  # of a prompt whose prefill alone takes longer than the limit


class UsersHeadroom(Record):
    """The most users, as a factor of those asked for, with which the pick met the goal."""

    users_factor: float
    is_lower_bound: bool  # no larger factor was tried


class OrderItem(Record):
    """`item` is `gpus`, or a tier and then `amount` is its bytes in the whole fleet."""

    item: str
    amount: int
    cost_per_month: float | None


class FleetSize(TraceDocument, kw_only=True):
    """The cheapest fleet found that meets every goal. It is a plan, for `simulate --plan`.

    `candidates` are all that were simulated, cheapest first. `safe` meets the goals even if times
    are too short by the model's typical error; it is `best` itself if that does.
    """

    reachable: bool
    best: Candidate | None
    one_fewer: Candidate | None
    without_memory: Candidate | None  # the same, with replicas in place of the lower tiers
    safe: Candidate | None
    candidates: list[Candidate]
    limit: Limit | None
    floors: list[Floor]  # of the pick's replicas, or of those with the lowest
    users_headroom: UsersHeadroom | None
    order: list[OrderItem]
    gates: list[Gate]
    tiers: list[TierResult]
    engine_args: list[str]
    launch: Launch | None
    decode_launch: Launch | None
    router_launch: RouterLaunch | None
    reading: Settings
