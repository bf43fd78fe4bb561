"""Builds the hierarchies of one or more replicas from their tiers' specs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kvtune.cache.block_rules import BlockRules
from kvtune.cache.hierarchy import Hierarchy, Ledger
from kvtune.cache.moves import MoveLog
from kvtune.cache.plan import TierSpec
from kvtune.cache.tier import Tier
from kvtune.errors import InputError
from kvtune.native.pointers import StructList
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Policy, Setup
from kvtune.policies.core.spans import Spans
from kvtune.policies.info import EngineRules
from kvtune.records.choices import HitRule, Placement
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats

# A scheduler takes its top tier's pages itself, so this is all that is left of that tier's rules.
_SCHEDULED = EngineRules(caps_last_token=True)


@dataclass
class Caches:
    """All that `add_replica` has built, for reading once a run is over.

    Under a scheduler, requests come late and out of order, and lower tiers get only prompts.
    """

    trace: Trace
    prefix_cost: Floats
    specs: Sequence[TierSpec]
    hit_rule: HitRule = HitRule.PREFIX
    is_scheduled: bool = False
    output_can_be_hit: bool = True
    log: MoveLog = field(default_factory=lambda: MoveLog.with_room(0))

    def __post_init__(self) -> None:
        self.ledger = Ledger.of(len(self.specs), len(self.trace))
        self.policies: list[list[Policy]] = [[] for _ in self.specs]  # by level, then by replica
        self.tiers: list[list[Tier]] = [[] for _ in self.specs]

    def add_replica(self) -> Hierarchy:
        """Return empty tiers, but for those that it shares with earlier replicas."""
        trace = self.trace
        setup = Setup(trace, 0, self.prefix_cost, stores_output=self.output_can_be_hit)
        for level, spec in enumerate(self.specs):
            setup = self._setup_of(level, setup)
            if not (spec.is_shared and self.tiers[level]):
                self.policies[level].append(spec.policy.build(setup))
                self.tiers[level].append(self._tier(level, setup))
        return Hierarchy(
            StructList.of([tiers[-1] for tiers in self.tiers]),
            trace.tree,
            trace.last_run,
            trace.input_tokens,
            self.prefix_cost,
            stops_at_first_miss=self.hit_rule is HitRule.PREFIX,
            prompt=Spans.with_room(trace.longest_blocks),
            missing=Spans.with_room(trace.longest_blocks),
            ledger=self.ledger,
            log=self.log,
        )

    def has_filled(self, level: int) -> bool:
        return any(tier.cache.has_filled() for tier in self.tiers[level])

    def _setup_of(self, level: int, above: Setup) -> Setup:
        spec = self.specs[level]
        is_exclusive = level > 0 and spec.placement is Placement.EXCLUSIVE
        if is_exclusive and (upper := self.specs[level - 1].policy.info).rules.skips_served_head:
            raise InputError(
                f"The tier below {upper.name} can't be exclusive, because {upper.name} hands "
                "nothing down when it evicts. Make that tier write-through."
            )
        gets_prompts_only = self.is_scheduled and level > 0 and not is_exclusive
        return replace(
            above,
            capacity_blocks=spec.capacity_blocks,
            above=self.policies[level - 1][-1] if level and not spec.is_shared else None,
            is_exclusive=is_exclusive,
            sees_every_arrival=not self.is_scheduled,
            stores_output=above.stores_output and not gets_prompts_only,
        )

    def _tier(self, level: int, setup: Setup) -> Tier:
        trace, policy = self.trace, self.policies[level][-1]
        is_pool = self.is_scheduled and level == 0
        rules = _SCHEDULED if is_pool else self.specs[level].policy.info.rules
        held_blocks = min(sum(spec.capacity_blocks for spec in self.specs), trace.unique_blocks)
        return Tier.of(
            Cache.of(policy, setup.capacity_blocks),
            setup.is_exclusive,
            BlockRules.of(rules, trace.block_tokens, level),
            most_spans=held_blocks + trace.longest_blocks,
        )
