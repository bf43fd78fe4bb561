"""The result of `replay`."""

from kvtune.records.common import CacheResult, TraceDocument


class ReplayResult(CacheResult):
    """One policy at one capacity. `elapsed_s` leaves out loading and compiling.

    `metadata_entries` is the peak number of blocks, chunks, nodes or conversations held, whichever
    the policy evicts. `lru_equivalent_blocks` is the capacity at which LRU saves as much compute,
    or hits as much without a model, and null if there is none.
    """

    policy: str
    holes_per_request: float
    evicted_blocks: int
    metadata_entries: int
    lru_equivalent_blocks: int | None
    elapsed_s: float


class Replay(TraceDocument, kw_only=True):
    """Policies by capacities, in the order given, with capacity varying fastest."""

    results: list[ReplayResult]
