"""The result of `simulate`. Every figure is simulated."""

from enum import StrEnum

from kvtune.records.choices import RouterName
from kvtune.records.common import Record, TraceDocument
from kvtune.records.latency import GoalResult
from kvtune.records.recommendation import Gate


class Cause(StrEnum):
    """Why a queue stands. All but the first are kinds of thrashing."""

    OVERLOAD = "overload"
    ROUTING = "routing"
    PREEMPTION = "preemption"
    PINNED = "pinned"
    CAPACITY = "capacity"


class Backlog(Record):
    """A period with a standing queue. Sizes are per replica."""

    start_s: float
    end_s: float
    cause: Cause
    token_hit_ratio: float
    reusable_token_ratio: float  # what one unlimited cache would have hit
    wasted_time_ratio: float  # of busy GPU time, spent on tokens that had been computed before
    working_set_tokens: float
    cache_tokens: int


class Levels(Record):
    """Means per replica from `time_s` to the next entry."""

    time_s: float
    pinned_tokens: float
    cached_tokens: float  # and held by no running request
    waiting_requests: float
    running_requests: float


class MaxLoad(Record):
    """The highest load found at which p90 TTFT meets the target."""

    rate_factor: float | None  # of the trace's own rate; None if even the slowest misses
    requests_per_s: float | None
    is_lower_bound: bool  # even the fastest rate that was tried meets it


class Service(Record, kw_only=True):
    """How well the requests that fit were served. TTFT counts from when each was sent."""

    ttft_mean_s: float
    ttft_p50_s: float
    ttft_p90_s: float
    ttft_p99_s: float
    tpot_mean_s: float | None  # of requests with a second token
    inter_token_p50_s: float | None
    inter_token_p90_s: float | None
    inter_token_p99_s: float | None
    output_tokens_per_s: float
    token_hit_ratio: float | None  # of their input tokens; None for a trace without ids
    thrashing: bool
    cost_per_million_tokens: float | None  # input and output together
    cost_per_million_output_tokens: float | None
    cost_per_month: float | None  # like those, of the GPUs and of each tier that has a price
    goals: list[GoalResult]


class RouterResult(Service, kw_only=True):
    """Counts are the fleet's; means and peaks are per replica.

    `rejected_requests` don't fit in HBM, `held_requests` waited for admission control, and
    `late_requests` for the answer to their turn before. `peak_demand_tokens` is what is pinned,
    plus all waiting requests as if they shared nothing.
    """

    router: RouterName
    served_requests: int
    rejected_requests: int
    held_requests: int
    late_requests: int
    duration_s: float
    steps: int
    preemptions: int
    scheduled_tokens: int
    recomputed_tokens: int
    hit_tokens: int
    loaded_tokens: int  # of those, from a lower tier
    shared_hit_tokens: int  # of those, from the shared store
    transfer_mean_s: float | None  # of a prompt's KV, from its prefill to its decode replica
    resume_hit_tokens: int  # after a preemption
    mean_waiting_requests: float
    peak_waiting_requests: int
    peak_running_requests: int
    mean_pinned_tokens: float
    peak_demand_tokens: int
    backlogs: list[Backlog]
    timeline: list[Levels]
    max_load: MaxLoad | None


class Remedy(Service, kw_only=True):
    """The first router's run with one change, which `options` make."""

    remedy: str
    options: list[str]


class AllocatorResult(Record):
    """Shares of one replica's HBM while requests wait for it. They add up to 1."""

    allocator: str
    page_tokens: int | None
    token_ratio: float
    reserved_ratio: float  # for output still to come
    internal_waste_ratio: float  # allocated, and never used
    external_waste_ratio: float  # free, but of no use to the next request
    mean_running_requests: float
    rejected_requests: int


class SimulationReport(TraceDocument, kw_only=True):
    """A deployment under each router, what would cure the first, and the allocators."""

    results: list[RouterResult]
    remedies: list[Remedy]  # that help, the best first
    unhelpful_changes: list[Remedy]
    gates: list[Gate]
    allocators: list[AllocatorResult]  # empty if all requests fit at once
