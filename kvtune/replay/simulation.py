"""Describe a hierarchy, replay a trace through it, and get back what every request hit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kvtune.policies.core.interface import Setup
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule, Placement
from kvtune.replay.hierarchy import Hierarchy, Ledger, serve_requests
from kvtune.replay.tier import Tier
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats

_PROGRESS_STEPS = 50


@dataclass(frozen=True)
class TierSpec:
    policy: PolicySpec
    capacity_blocks: int
    placement: Placement = Placement.WRITE_THROUGH


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    evicted_blocks: tuple[int, ...]  # by tier
    elapsed_s: float


@dataclass(frozen=True)
class Simulation:
    """A trace and the rules under which it is replayed."""

    trace: Trace
    prefix_cost: Floats
    hit_rule: HitRule = HitRule.PREFIX

    def assemble(self, specs: Sequence[TierSpec]) -> tuple[Hierarchy, list[Tier]]:
        """Return an empty hierarchy and its tiers."""
        trace = self.trace
        held_blocks = min(sum(spec.capacity_blocks for spec in specs), trace.unique_blocks)
        tiers: list[Tier] = []
        for spec in specs:
            setup = Setup(trace, spec.capacity_blocks, self.prefix_cost)
            is_exclusive = bool(tiers) and spec.placement is Placement.EXCLUSIVE
            policy = spec.policy.build(setup)
            tiers.append(Tier.of(policy, setup, is_exclusive, held_blocks + trace.longest_blocks))
        stops_at_first_miss = self.hit_rule is HitRule.PREFIX
        return Hierarchy.of(trace, tiers, self.prefix_cost, stops_at_first_miss), tiers

    def compile(self, policy: PolicySpec) -> None:
        """Load or compile all that a replay with `policy` needs."""
        serve_requests(self.assemble([TierSpec(policy, 1)])[0], 0, 0)

    def run(
        self, specs: Sequence[TierSpec], on_progress: Callable[[float], None] = lambda share: None
    ) -> Outcome:
        """Replay the whole trace. `on_progress` gets each further share of it that is done."""
        started = time.perf_counter()
        hierarchy, tiers = self.assemble(specs)
        requests = len(self.trace)
        step = -(-requests // _PROGRESS_STEPS)
        for start in range(0, requests, step):
            stop = min(start + step, requests)
            serve_requests(hierarchy, start, stop)
            on_progress((stop - start) / requests)
        evicted_blocks = tuple(int(tier.cache.blocks.evicted) for tier in tiers)
        return Outcome(hierarchy.ledger, evicted_blocks, time.perf_counter() - started)
