"""A hierarchy by its tiers' names, policies, sizes and placements."""

from dataclasses import dataclass, replace
from typing import Any

from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement

TIER_ORDER: tuple[str, ...] = ("hbm", "dram", "ssd")


@dataclass(frozen=True)
class TierSpec:
    policy: PolicySpec
    capacity_blocks: int
    placement: Placement = Placement.WRITE_THROUGH


@dataclass(frozen=True)
class Plan:
    """Tiers by name, fastest first."""

    names: tuple[str, ...]
    tiers: tuple[TierSpec, ...]

    def changed(self, level: int, **changes: Any) -> "Plan":
        tiers = list(self.tiers)
        tiers[level] = replace(tiers[level], **changes)
        return replace(self, tiers=tuple(tiers))

    def with_policy(self, level: int, policy: str) -> "Plan":
        return self.changed(level, policy=PolicySpec.parse(policy))

    def without(self, level: int) -> "Plan":
        names, tiers = list(self.names), list(self.tiers)
        del names[level], tiers[level]
        return Plan(tuple(names), tuple(tiers))

    @property
    def capacities_blocks(self) -> dict[str, int]:
        return {
            name: tier.capacity_blocks for name, tier in zip(self.names, self.tiers, strict=True)
        }

    @property
    def joint_capacity_blocks(self) -> int:
        """The distinct blocks that the tiers hold together: a mirror adds only its excess."""
        joint = group = 0
        for tier in self.tiers:
            group = tier.capacity_blocks + (group if tier.placement is Placement.EXCLUSIVE else 0)
            joint = max(joint, group)
        return joint
