"""Turns blocks into the units that people ask in: tokens, bytes and compute."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kvtune.models.replica import Replica
from kvtune.records.common import CacheResult
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats
from kvtune.units import Size


@dataclass(frozen=True)
class Accounting:
    """A trace as served by a replica. Without one, a prompt's cost is its tokens."""

    trace: Trace
    replica: Replica | None = None

    @cached_property
    def prefix_cost(self) -> Floats:
        """[n] is the cost of a prompt's first n blocks."""
        blocks = np.arange(self.trace.longest_blocks + 1)
        return self._cost_of(blocks * self.trace.block_tokens)

    @cached_property
    def prompt_cost(self) -> Floats:
        """The cost of each request with no cache."""
        return self._cost_of(self.trace.input_tokens)

    def blocks_in(self, size: Size) -> int:
        kv_bytes_per_token = self.replica.capacity_bytes_per_token if self.replica else None
        return size.to_blocks(self.trace.block_tokens, kv_bytes_per_token)

    def bytes_in(self, blocks: float) -> int | None:
        if self.replica is None:
            return None
        return round(blocks * self.trace.block_tokens * self.replica.capacity_bytes_per_token)

    def cache_result(
        self, capacity_blocks: int, hit_blocks: float, saved_cost: float, first_request: int = 0
    ) -> CacheResult:
        """Relate the hits of the requests from `first_request` on to all that they asked for."""
        hit_tokens = round(hit_blocks * self.trace.block_tokens)
        saved_ratio = share(saved_cost, self.prompt_cost[first_request:].sum())
        return CacheResult(
            capacity_blocks=capacity_blocks,
            capacity_bytes=self.bytes_in(capacity_blocks),
            hit_blocks=hit_tokens // self.trace.block_tokens,
            hit_tokens=hit_tokens,
            token_hit_ratio=share(hit_tokens, self.trace.input_tokens[first_request:].sum()),
            compute_saved_ratio=saved_ratio if self.replica else None,
        )

    def _cost_of(self, tokens: np.ndarray) -> Floats:
        cost = self.replica.model.prefill_flops(tokens) if self.replica else tokens
        return np.asarray(cost, np.float64)


def share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0
