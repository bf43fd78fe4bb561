"""`--engine any`: an engine that would run whatever is best."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from kvtune.advice.principles import CROWDING_RATIO, GRANULARITIES, QUICK_DEMOTION
from kvtune.advice.search import Search
from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines.engine import Engine
from kvtune.engines.tiers import plan_of
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Objective, Placement
from kvtune.records.common import Notice
from kvtune.records.recommendation import Launch, PlanResult

NEGLIGIBLE_LOSS = 0.005
_MIN_RETURNS = (0.05, 0.1, 0.2, 0.4)
_HEADROOMS = (0.01, 0.03, 0.1)


class Unrestricted(Engine):
    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        return plan_of(capacities_blocks, dict.fromkeys(capacities_blocks, "lru"))

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        """Only placements: which policies to try depends on the trace."""
        return [plan.changed(level, placement=placement) for placement in Placement if level]

    def refusal(self, plan: Plan) -> str | None:
        return None

    def launch(self, plan: Plan) -> Launch:
        return Launch("any engine", args=[], environment={}, sidecar=[], notes=[])

    def caveats(self, plan: Plan, written_bytes_per_s: Mapping[str, float]) -> list[Notice]:
        return []


class OpenSearch(Search):
    """Tries what the study's principles suggest, then tunes the traffic between tiers."""

    def best_plan(self) -> Plan:
        plan = super().best_plan()
        for level in range(1, len(plan.tiers)):
            if plan.names[level] == "ssd":
                plan = self._tuned(plan, level, "min_return", _MIN_RETURNS, _written(level))
            if plan.tiers[level].placement is Placement.EXCLUSIVE:
                plan = self._tuned(plan, level - 1, "headroom", _HEADROOMS, _waits(level))
        return plan

    def moves(self) -> Iterator[Callable[[Plan, int], list[Plan]]]:
        yield self.engine.variants
        yield self.rivals

    def rivals(self, plan: Plan, level: int) -> list[Plan]:
        if not self.trials[plan].result.tiers[level].filled:
            return []
        names = self.principles.candidates(self.default_written_blocks(plan, level))
        return [plan.with_policy(level, name) for name in names]

    def granularity(self, plan: Plan, level: int) -> tuple[str, float]:
        """The coarsest unit that costs LRU almost nothing in a tier, and what it costs."""
        by_block = plan.with_policy(level, "lru")
        for unit, policy in GRANULARITIES.items():
            loss = -self.judge.whole_gain(plan.with_policy(level, policy), over=by_block)
            if loss <= NEGLIGIBLE_LOSS:
                return unit, max(0.0, loss)
        return "block", 0.0

    def _tuned(
        self,
        plan: Plan,
        level: int,
        parameter: str,
        values: Iterable[float],
        burden: Callable[[PlanResult], int],
    ) -> Plan:
        """Return the setting of a forecast with the least burden, of those that cost little."""
        policy, judge = plan.tiers[level].policy, self.judge
        if policy.info.name != "forecast":
            return plan
        variants = [plan.with_policy(level, f"{policy.text}:{parameter}={v}") for v in values]
        self.trials.run(variants)
        cheap = [
            variant
            for variant in variants
            if judge.whole_gain(variant, over=plan) >= -NEGLIGIBLE_LOSS
            and judge.confirms(variant, self.default, self.min_gain)
        ]
        return min([plan, *cheap], key=lambda variant: burden(self.trials[variant].result))


def unrestricted_gain(search: Search, plan: Plan) -> float:
    """What exclusive tiers of one policy gain over `plan`: a floor on what any plan could."""
    judge, written_blocks = search.judge, search.default_written_blocks(plan, len(plan.tiers) - 1)
    crowded = search.principles.crowding(written_blocks) >= CROWDING_RATIO
    forecast = "forecast:objective=hits" if judge.objective is Objective.HIT_RATIO else "forecast"
    probes = []
    for policy in map(
        PolicySpec.parse, ("lru", forecast, *(QUICK_DEMOTION[:1] if crowded else ()))
    ):
        tiers = (TierSpec(policy, tier.capacity_blocks, Placement.EXCLUSIVE) for tier in plan.tiers)
        probes.append(Plan(plan.names, tuple(tiers)).changed(0, placement=Placement.WRITE_THROUGH))
    judge.trials.run(probes)
    return max(0.0, *(judge.whole_gain(probe, over=plan) for probe in probes))


def _written(level: int) -> Callable[[PlanResult], int]:
    return lambda result: result.tiers[level].written_bytes


def _waits(level: int) -> Callable[[PlanResult], int]:
    return lambda result: result.tiers[level].waited_demotions
