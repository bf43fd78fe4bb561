"""The result of `replay`."""

from kvtune.records.common import CacheResult, TraceDocument


class ReplayResult(CacheResult):
    """One policy at one capacity. `elapsed_s` leaves out loading and compiling."""

    policy: str
    holes_per_request: float
    evicted_blocks: int
    elapsed_s: float


class Replay(TraceDocument, kw_only=True):
    """Policies by capacities, in the order given, with capacity varying fastest."""

    results: list[ReplayResult]
