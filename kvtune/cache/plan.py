"""A hierarchy as data: its tiers' names, policies, sizes, placements and scopes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement


@dataclass(frozen=True)
class TierSpec:
    policy: PolicySpec
    capacity_blocks: int
    placement: Placement = Placement.WRITE_THROUGH
    is_shared: bool = False  # one cache and one link for the whole fleet, not one a replica
    spare_bytes: int = 0  # beyond its whole blocks. They may complete a slot of a hybrid model


@dataclass(frozen=True)
class Plan:
    """Tiers, fastest first. A tier's name says what it is made of, and so which link it has."""

    names: tuple[str, ...]
    tiers: tuple[TierSpec, ...]

    @property
    def by_name(self) -> dict[str, TierSpec]:
        return dict(zip(self.names, self.tiers, strict=True))

    @property
    def capacities_blocks(self) -> dict[str, int]:
        return {name: tier.capacity_blocks for name, tier in self.by_name.items()}

    @property
    def joint_capacity_blocks(self) -> int:
        """The distinct blocks that the tiers hold together: a mirror adds only its excess."""
        joint = group = 0
        for tier in self.tiers:
            group = tier.capacity_blocks + (group if tier.placement is Placement.EXCLUSIVE else 0)
            joint = max(joint, group)
        return joint

    def changed(self, level: int, **changes: Any) -> "Plan":
        tiers = list(self.tiers)
        tiers[level] = replace(tiers[level], **changes)
        return replace(self, tiers=tuple(tiers))

    def with_policy(self, level: int, policy: str) -> "Plan":
        return self.changed(level, policy=PolicySpec.parse(policy))

    def resized(self, new_blocks: Callable[[int], int]) -> "Plan":
        tiers = (replace(t, capacity_blocks=new_blocks(t.capacity_blocks)) for t in self.tiers)
        return replace(self, tiers=tuple(tiers))

    def per_replica(self, replicas: int) -> "Plan":
        """With each replica's part of a shared tier in place of the whole."""
        tiers = (
            replace(t, capacity_blocks=t.capacity_blocks // replicas) if t.is_shared else t
            for t in self.tiers
        )
        return replace(self, tiers=tuple(tiers))

    def pooled(self, replicas: int) -> "Plan":
        """With all that the fleet has of each tier."""
        tiers = (
            t if t.is_shared else replace(t, capacity_blocks=t.capacity_blocks * replicas)
            for t in self.tiers
        )
        return replace(self, tiers=tuple(tiers))

    @property
    def has_shared_tier(self) -> bool:
        """It is the last."""
        return self.tiers[-1].is_shared

    def without(self, level: int) -> "Plan":
        names, tiers = list(self.names), list(self.tiers)
        del names[level], tiers[level]
        return Plan(tuple(names), tuple(tiers))

    def down_to(self, level: int) -> "Plan":
        return Plan(self.names[: level + 1], self.tiers[: level + 1])
