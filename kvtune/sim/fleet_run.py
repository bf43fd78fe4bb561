"""What a fleet did with each request."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import share
from kvtune.cache.hierarchy import Ledger
from kvtune.native.structs import Table
from kvtune.policies.core.interface import NONE
from kvtune.sim.deployment import Deployment
from kvtune.sim.meters import Gaps, Timeline
from kvtune.sim.step_cost import StepCost
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s


@dataclass(frozen=True)
class FleetRun:
    """Its trace has each request's output, and counts in pages, as its deployment does."""

    trace: Trace
    deployment: Deployment
    requests: Table
    ledger: Ledger  # the hits are those of a request's first admission
    due_s: Floats  # the trace's time, plus any wait for admission control
    entry_s: Floats  # to the router: that, or later if its client waited for an answer
    cost: StepCost
    timeline: Timeline
    gaps: Gaps
    counts: dict[str, int]  # the fleet's totals, and the highest peaks of any replica
    filled: list[bool]  # by tier: on any replica
    link_busy_s: list[float]  # by tier: the fleet's total

    @cached_property
    def was_served(self) -> NDArray[np.bool_]:
        return np.asarray(self.requests.replica != NONE)

    @cached_property
    def duration_s(self) -> float:
        return float(self.requests.last_token_s.max())

    @cached_property
    def ttft_s(self) -> Floats:
        """Of each request that was served, as its client sees it."""
        in_engine_s = (self.requests.first_token_s - self.sent_s)[self.was_served]
        return np.asarray(in_engine_s + self.deployment.cost.front_end_s)

    @property
    def late_s(self) -> Floats:
        """How long each turn waited for the answer to the one before."""
        return (self.entry_s - self.due_s) * (self.deployment.concurrency is None)

    @property
    def sent_s(self) -> Floats:
        return self.entry_s if self.deployment.concurrency else self.trace.arrival_s + self.late_s

    @property
    def was_held(self) -> NDArray[np.bool_]:
        """By admission control."""
        return self.due_s > self.trace.arrival_s

    @cached_property
    def tpot_s(self) -> Floats:
        """The mean time per later token, of each request that had a second one."""
        rows = self.requests[self.was_served]
        later_tokens = rows.final_tokens - rows.input_tokens - 1
        decode_s, decodes = rows.last_token_s - rows.first_token_s, later_tokens > 0
        return np.asarray(decode_s[decodes] / later_tokens[decodes])

    @property
    def tpot_mean_s(self) -> float | None:
        return float(self.tpot_s.mean()) if len(self.tpot_s) else None

    @property
    def e2e_s(self) -> Floats:
        rows = self.requests[self.was_served]
        return np.asarray(self.ttft_s + (rows.last_token_s - rows.first_token_s))

    @property
    def queued_s(self) -> Floats:
        """How long each request that was served waited for admission, on both sides of a split."""
        rows, entry_s = self.requests[self.was_served], self.entry_s[self.was_served]
        for_decode_s = np.maximum(rows.taken_over_s - rows.prefilled_s, 0)
        return np.asarray(rows.admitted_s - entry_s + for_decode_s)

    @property
    def token_hit_ratio(self) -> float:
        return share(self.requests.hit_tokens.sum(), self.trace.input_tokens[self.was_served].sum())

    def tier_hit_tokens(self) -> Int64s:
        """By tier. A prompt's last token is run even if its block was loaded."""
        totals, found = [0], np.zeros(len(self.trace), np.int64)
        for hit_blocks in self.ledger.hit_blocks:
            found += hit_blocks
            totals.append(
                np.minimum(found * self.trace.block_tokens, self.requests.hit_tokens).sum()
            )
        return np.diff(totals)

    def mean_level(self, level: int) -> float:
        """Per replica."""
        replica_s = self.duration_s * self.deployment.all_replicas
        return float(self.timeline.integrals[:, level].sum() / replica_s)


def percentile(values: Floats, share: float) -> float:
    """Always one of the values."""
    return float(np.quantile(values, share, method="inverted_cdf"))
