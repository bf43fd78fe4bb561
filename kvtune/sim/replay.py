"""Describe a hierarchy, replay a trace through it, and get back what every request hit."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from kvtune.cache.block_rules import BlockRules
from kvtune.cache.hierarchy import Hierarchy, Ledger, serve_requests
from kvtune.cache.overlaps import Overlaps
from kvtune.cache.plan import TierSpec
from kvtune.cache.tier import Tier
from kvtune.errors import InputError
from kvtune.native.callbacks import raise_pending
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Policy, Setup
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule, Placement
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s

_REQUESTS_PER_STEP = 4096  # between chances to report progress or to be interrupted


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    evicted_blocks: tuple[int, ...]  # by tier
    filled: tuple[bool, ...]
    elapsed_s: float
    metadata_entries: tuple[int, ...]  # by tier, at the peak


@dataclass(frozen=True)
class Replayer:
    """A trace and the rules under which it is replayed.

    With `ends_before`, each request pins its blocks in the top tier until that later one comes.
    """

    trace: Trace
    prefix_cost: Floats
    hit_rule: HitRule = HitRule.PREFIX
    ends_before: Int64s | None = None
    _overlaps_at: dict[int, Overlaps] = field(default_factory=dict, compare=False)

    def assemble(self, specs: Sequence[TierSpec]) -> tuple[Hierarchy, list[Tier]]:
        """Return an empty hierarchy and its tiers."""
        return self._link(specs, self._build_policies(specs))

    def _build_policies(self, specs: Sequence[TierSpec]) -> list[Policy]:
        policies: list[Policy] = []
        for spec in specs:
            above = policies[-1] if policies else None
            is_exclusive = bool(policies) and spec.placement is Placement.EXCLUSIVE
            if is_exclusive:
                _check_can_demote(specs[len(policies) - 1].policy)
            setup = Setup(self.trace, spec.capacity_blocks, self.prefix_cost, above, is_exclusive)
            policies.append(spec.policy.build(setup))
        return policies

    def _link(
        self, specs: Sequence[TierSpec], policies: Sequence[Policy]
    ) -> tuple[Hierarchy, list[Tier]]:
        trace = self.trace
        held_blocks = min(sum(spec.capacity_blocks for spec in specs), trace.unique_blocks)
        tiers: list[Tier] = []
        for spec, policy in zip(specs, policies, strict=True):
            is_exclusive = bool(tiers) and spec.placement is Placement.EXCLUSIVE
            cache = Cache.of(policy, spec.capacity_blocks)
            rules = BlockRules.of(spec.policy.info.rules, trace.block_tokens, len(tiers))
            tiers.append(Tier.of(cache, is_exclusive, rules, held_blocks + trace.longest_blocks))
        stops_at_first_miss = self.hit_rule is HitRule.PREFIX
        overlaps = self._overlaps(specs[0])
        return Hierarchy.of(trace, tiers, self.prefix_cost, stops_at_first_miss, overlaps), tiers

    def _overlaps(self, top: TierSpec) -> Overlaps:
        """An oracle gets none, so that it stays a ceiling."""
        blocks = top.capacity_blocks
        if self.ends_before is None or top.policy.info.is_oracle or blocks == 1:
            return Overlaps.none()
        if blocks not in self._overlaps_at:
            self._overlaps_at[blocks] = Overlaps.of(self.trace, self.ends_before, blocks)
        return self._overlaps_at[blocks]

    def compile(self, plans: Sequence[Sequence[TierSpec]]) -> None:
        """Load or compile what replays of `plans` need. A policy's code may depend on its level."""
        ready: set[tuple[int, PolicySpec]] = set()
        for plan in plans:
            needed = {(level, spec.policy) for level, spec in enumerate(plan)}
            if not needed <= ready:
                hierarchy, _ = self.assemble([replace(spec, capacity_blocks=1) for spec in plan])
                serve_requests(hierarchy, 0, 0)
                ready |= needed

    def run(
        self, specs: Sequence[TierSpec], on_progress: Callable[[float], None] = lambda share: None
    ) -> Outcome:
        """Replay the whole trace. `on_progress` gets each further share of it that is done."""
        started = time.perf_counter()
        policies = self._build_policies(specs)
        building_s = time.perf_counter() - started
        hierarchy, tiers = self._link(specs, policies)  # finds compiled code, so it isn't timed
        started = time.perf_counter() - building_s
        requests = len(self.trace)
        for start in range(0, requests, _REQUESTS_PER_STEP):
            stop = min(start + _REQUESTS_PER_STEP, requests)
            serve_requests(hierarchy, start, stop)
            raise_pending()
            on_progress((stop - start) / requests)
        elapsed_s = time.perf_counter() - started
        evicted_blocks = tuple(int(tier.cache.blocks.evicted) for tier in tiers)
        filled = tuple(bool(tier.cache.has_filled()) for tier in tiers)
        entries = tuple(
            policy.peak_metadata_entries() or int(tier.cache.blocks.peak)
            for policy, tier in zip(policies, tiers, strict=True)
        )
        return Outcome(hierarchy.ledger, evicted_blocks, filled, elapsed_s, entries)


def _check_can_demote(policy: PolicySpec) -> None:
    if policy.info.rules.skips_served_head:
        raise InputError(
            f"The tier below {policy.info.name} can't be exclusive, because vLLM hands nothing "
            "down when it evicts. Make that tier write-through."
        )
