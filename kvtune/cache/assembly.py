"""Builds the hierarchies of one or more replicas from their tiers' specs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import lcm
from typing import Any

import numpy as np

from kvtune.cache.block_rules import BlockRules
from kvtune.cache.hierarchy import Hierarchy, Ledger
from kvtune.cache.hybrid.hierarchy import HybridHierarchy
from kvtune.cache.hybrid.marks import Marks
from kvtune.cache.hybrid.points import ResumePoints
from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.hybrid.sides import Side
from kvtune.cache.moves import MoveLog
from kvtune.cache.plan import TierSpec
from kvtune.cache.tier import Tier
from kvtune.errors import InputError
from kvtune.native.pointers import StructList
from kvtune.native.structs import new_row, new_table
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
    hybrid: HybridSetup | None = None

    def __post_init__(self) -> None:
        self.ledger = Ledger.of(len(self.specs), len(self.trace))
        self.points: list[list[ResumePoints]] = [[] for _ in self.specs]
        if hybrid := self.hybrid:
            self.specs = [
                replace(
                    spec, capacity_blocks=hybrid.in_tier(spec).dense_pages(spec.capacity_blocks)
                )
                for spec in self.specs
            ]
            fields = dict.fromkeys(("hit_tokens", "junction_tokens", "level"), np.int64)
            self._resumes = new_table(len(self.trace), **fields)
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
                if self.hybrid:
                    self.points[level].append(self._points(self.hybrid.in_tier(spec), level))
        hierarchy = Hierarchy(
            StructList.of([tiers[-1] for tiers in self.tiers]),
            trace.tree,
            trace.last_run,
            trace.input_tokens,
            trace.kept_tokens,
            self.prefix_cost,
            stops_at_first_miss=self.hit_rule is HitRule.PREFIX or self.hybrid is not None,
            published_level=len(self.specs) - (self.is_scheduled and self.specs[-1].is_shared),
            prompt=Spans.with_room(trace.longest_blocks),
            missing=Spans.with_room(trace.longest_blocks),
            ledger=self.ledger,
            log=self.log,
        )
        return self._with_points(hierarchy, self.hybrid) if self.hybrid else hierarchy

    def has_filled(self, level: int) -> bool:
        has_shed = any(points.totals.has_shed for points in self.points[level])
        return has_shed or any(tier.cache.has_filled() for tier in self.tiers[level])

    def _points(self, hybrid: HybridSetup, level: int) -> ResumePoints:
        all_pages = sum(spec.capacity_blocks for spec in self.specs)
        sides = Side.all_of(hybrid, self.trace, self.specs[level].capacity_blocks, all_pages)
        is_alone = self.specs[level].placement is not Placement.EXCLUSIVE
        pages = self.specs[level].capacity_blocks
        above = 0 if is_alone or not level else self.points[level - 1][-1].horizon.capacity_blocks
        has_own_pools = hybrid.pool_shares > 1  # whose own LRU order then does the ageing
        return ResumePoints.of(self.trace, sides, 2**62 if has_own_pools else above + pages)

    def _with_points(self, hierarchy: Hierarchy, hybrid: HybridSetup) -> HybridHierarchy:
        inherited: dict[str, Any] = dict(zip(hierarchy._fields, hierarchy, strict=True))
        return HybridHierarchy(
            **inherited,
            points=StructList.of([points[-1] for points in self.points]),
            marks=Marks.of(hybrid, self.trace),
            page_weight=float(hybrid.page_weight),
            output_can_be_hit=self.output_can_be_hit,
            load=new_row(running=np.int64),
            resumes=self._resumes,
            cached=Spans.with_room(2 * len(hierarchy.tiers.first.offered.rows)),
            uncached=Spans.with_room(2 * len(hierarchy.tiers.first.offered.rows)),
        )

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
        if self.hybrid and level and rules.chunk_tokens > 1:
            rules = rules._replace(chunk_tokens=lcm(rules.chunk_tokens, self.hybrid.unit_tokens))
        held_blocks = min(sum(spec.capacity_blocks for spec in self.specs), trace.unique_blocks)
        sees_queue = self.is_scheduled and self.specs[level].policy.info.sees_queue
        return Tier.of(
            Cache.of(policy, setup.capacity_blocks),
            setup.is_exclusive,
            BlockRules.of(rules, trace.block_tokens, level, sees_queue),
            most_spans=held_blocks + trace.longest_blocks,
        )
