"""`--engine any`: an engine that would run whatever is best."""

from collections.abc import Mapping

from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching, Engine
from kvtune.engines.tiers import plan_of
from kvtune.engines.vllm.batching import default_batching
from kvtune.models.gpus import Gpu
from kvtune.records.choices import Placement


class Unrestricted(Engine):
    title = "any engine"

    @classmethod
    def default_batching(cls, gpu: Gpu) -> Batching:
        return default_batching(gpu)

    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        return plan_of(capacities_blocks, dict.fromkeys(capacities_blocks, "lru"))

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        """Only placements: which policies to try depends on the trace."""
        return [plan.changed(level, placement=placement) for placement in Placement if level]

    def refusal(self, plan: Plan) -> str | None:
        return None

    def launch(self, plan: Plan) -> None:
        return None
