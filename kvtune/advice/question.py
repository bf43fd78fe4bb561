"""What `recommend` is asked about a fleet."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import asdict

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.gates import Limits
from kvtune.errors import InputError, unknown_name
from kvtune.records.choices import EngineName, HitRule, Objective
from kvtune.records.common import Settings
from kvtune.records.media import Medium
from kvtune.records.sizing import SizingGoals


@dataclass(frozen=True)
class Question:
    """`running` has the policies that some of the tiers have now."""

    fleet: FleetSpec
    objective: Objective = Objective.PREFILL_TIME
    hit_rule: HitRule = HitRule.PREFIX
    running: Mapping[str, str] = field(default_factory=dict)
    goals: SizingGoals = field(default_factory=SizingGoals)
    limits: Limits = field(default_factory=Limits)
    ignore_load: bool = False

    def __post_init__(self) -> None:
        fleet = self.fleet
        if self.hit_rule is HitRule.ANY and fleet.engine is not EngineName.ANY:
            raise InputError(
                f"{fleet.engine} stops at a prompt's first miss. "
                "For --hit-rule any, add --engine any."
            )
        if self.ignore_load and fleet.servers * fleet.cost.replica.attention_dp > 1:
            raise InputError("a router needs the load that --ignore-load leaves out. Drop one.")
        tiers = {Medium.HBM, *fleet.sizes}
        for tier in self.running.keys() - tiers:
            raise InputError(f"--running: {unknown_name('tier', tier, tiers)}")

    def settings(self) -> Settings:
        asked = {name: getattr(self, name) for name in ("objective", "hit_rule", "ignore_load")}
        asked |= {"engine": self.fleet.engine, "running": dict(self.running)}
        asked["slo"] = [goal.text for goal in self.limits.slo]
        return asdict(self.goals) | asked
