"""Which policies deserve a trial, by the principles of Liu, Yu and Yang (arXiv 2609.28870)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kvtune.analysis.accounting import Accounting, share
from kvtune.analysis.shape import one_off_blocks
from kvtune.records.choices import HitRule

CROWDING_RATIO = 0.25
DEPTH_COST_FACTOR = 1.1

QUICK_DEMOTION = ("lru:probation=0.05", "lru:probation=0.2", "s3fifo")
_WITH_HOLES = ("partial-node", "partial-node:chunk_tokens=8192", "partial-node:probation=0.1")
_ALWAYS = ("lru", "arc", "forecast:objective=hits")
GRANULARITIES = {  # coarsest first
    "conversation": "lru:granularity=conversation",
    "node": "lru:granularity=node",
    "chunk": "lru:granularity=chunk:chunk_tokens=4096",
}


@dataclass(frozen=True)
class Principles:
    accounting: Accounting
    hit_rule: HitRule

    def crowding(self, written_blocks: int) -> float:
        """The share of what a tier takes in that only one request ever uses."""
        return min(share(self._one_off_blocks, written_blocks), 1.0)

    @cached_property
    def depth_cost_factor(self) -> float:
        """How many times the first block's cost the last one has, in the median token's prompt."""
        blocks = self.accounting.trace.prompt_blocks
        block_cost = np.diff(self.accounting.prefix_cost)
        typical = np.quantile(blocks, 0.5, method="inverted_cdf", weights=blocks)
        return float(block_cost[int(typical) - 1] / block_cost[0])

    @property
    def compute_aware(self) -> tuple[str, ...]:
        """Evicting cheap shallow blocks pays only if hits can follow a hole."""
        if self.depth_cost_factor < DEPTH_COST_FACTOR:
            return ()
        return ("forecast", "marconi", *(_WITH_HOLES if self.hit_rule is HitRule.ANY else ()))

    def candidates(self, crowding: float) -> tuple[str, ...]:
        demoting = QUICK_DEMOTION if crowding >= CROWDING_RATIO else ()
        return (*_ALWAYS, *demoting, *self.compute_aware)

    @cached_property
    def _one_off_blocks(self) -> int:
        return int(one_off_blocks(self.accounting.trace).sum())
