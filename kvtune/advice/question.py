"""What `recommend` is asked, apart from the trace and the hardware's rates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import asdict

from kvtune.advice.gates import Limits
from kvtune.advice.sizing import SizingGoals
from kvtune.errors import InputError, unknown_name
from kvtune.records.choices import EngineName, HitRule, Objective, RouterName
from kvtune.records.common import Settings
from kvtune.units import Size

MOST_REPLICAS = 1024


@dataclass(frozen=True)
class Question:
    """`sizes` has the tiers by name, and `running` the policies that some of them have now."""

    sizes: Mapping[str, Size] = field(default_factory=dict)
    engine: EngineName = EngineName.VLLM
    objective: Objective = Objective.PREFILL_TIME
    hit_rule: HitRule = HitRule.PREFIX
    min_gain: float = 0.01
    running: Mapping[str, str] = field(default_factory=dict)
    goals: SizingGoals = field(default_factory=SizingGoals)
    limits: Limits = field(default_factory=Limits)
    replicas: int = 1
    router: RouterName = RouterName.PREFIX
    ignore_load: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.min_gain <= 1:
            raise InputError(f"--min-gain is {self.min_gain}, but is a share. Try 0.01 for 1%.")
        if self.hit_rule is HitRule.ANY and self.engine is not EngineName.ANY:
            raise InputError(
                f"{self.engine} stops at a prompt's first miss. "
                "For --hit-rule any, add --engine any."
            )
        if not 1 <= self.replicas <= MOST_REPLICAS:
            raise InputError(f"--replicas is {self.replicas}. Give 1 to {MOST_REPLICAS:,}.")
        if self.ignore_load and self.replicas > 1:
            raise InputError("a router needs the load that --ignore-load leaves out. Drop one.")
        for tier in self.running:
            if tier != "hbm" and tier not in self.sizes:
                raise InputError(f"--running: {unknown_name('tier', tier, {'hbm', *self.sizes})}")

    def settings(self) -> Settings:
        names = ("engine", "objective", "hit_rule", "min_gain", "replicas", "ignore_load")
        asked = {name: getattr(self, name) for name in names}
        return asdict(self.goals) | asked | {"running": dict(self.running)}
