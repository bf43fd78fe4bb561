"""`--engine any`: an engine that would run whatever is best."""

from collections.abc import Mapping

from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching, Engine, Role
from kvtune.engines.tiers import placement_refusal, plan_of
from kvtune.engines.vllm.batching import default_batching
from kvtune.models.gpus import Gpu
from kvtune.records.choices import Placement
from kvtune.records.media import Medium


class Unrestricted(Engine):
    title = "any engine"

    @classmethod
    def default_batching(cls, gpu: Gpu) -> Batching:
        return default_batching(gpu)

    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        return plan_of(capacities_blocks, dict.fromkeys(Medium, "lru"))

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        """Only placements: which policies to try depends on the trace."""
        has_choice = level and not plan.tiers[level].is_shared
        return [plan.changed(level, placement=placement) for placement in Placement if has_choice]

    def refusal(self, plan: Plan) -> str | None:
        return placement_refusal("A fleet", plan, [Medium.SHARED])

    def launch(self, plan: Plan, role: Role = Role.BOTH) -> None:
        return None
