"""The result of `analyze`."""

from kvtune.records.common import CacheResult, Record, TraceDocument


class Spread(Record):
    """A distribution, in the unit of the key that holds it."""

    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Arrivals(Record):
    """The rate is the requests over the time from the first to the last."""

    requests_per_s: float | None
    gap_s: Spread | None
    busiest_minute_requests: int


class CapacityNeed(Record):
    """The smallest LRU caches that reach a share of an unlimited one's hits, or compute saved."""

    ceiling_ratio: float
    for_hits: CacheResult
    for_compute: CacheResult | None


class WorkingSetSample(Record):
    """The peak from `time_s` until the next sample."""

    time_s: float
    peak_blocks: int


class WorkingSet(Record):
    """The distinct blocks used in the last `window_s`, taken after each request."""

    window_s: float
    mean_blocks: float
    peak_blocks: int
    mean_bytes: int | None
    peak_bytes: int | None
    over_time: list[WorkingSetSample]


class ConversationStats(Record):
    """A conversation's footprint is the blocks that it was the first to use.

    If they are `inferred`, a request continues the last one that used its deepest known block.
    Turns too short to fill a block of their own are then missed.
    """

    count: int
    inferred: bool
    single_turn_ratio: float
    turns: Spread | None
    turn_gap_s: Spread | None
    footprint_blocks: Spread | None
    top_tenth_footprint_ratio: float | None


class Analysis(TraceDocument, kw_only=True):
    """How much of a trace can be reused, and how much memory that takes.

    `reuse_time_s` is the time since a reused block's last use, weighted by blocks.
    For a trace of lengths only, every figure of reuse is null or an empty list.
    """

    unlimited: CacheResult | None
    capacity_needed: list[CapacityNeed]
    lru_curve: list[CacheResult]
    working_set: list[WorkingSet]
    reuse_time_s: Spread | None
    blocks_used_once_ratio: float | None
    request_input_tokens: Spread | None
    request_output_tokens: Spread | None
    arrivals: Arrivals
    conversations: ConversationStats | None
