"""The search of `--engine any`, and what it might add to a real engine's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from kvtune.advice.principles import GRANULARITIES
from kvtune.advice.search import Search
from kvtune.cache.plan import Plan, TierSpec
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Objective, Placement
from kvtune.records.media import Medium
from kvtune.records.recommendation import PlanResult

NEGLIGIBLE_LOSS = 0.005
_MIN_RETURNS = (0.05, 0.1, 0.2, 0.4)
_HEADROOMS = (0.01, 0.03, 0.1)


class OpenSearch(Search):
    """Tries what the study's principles suggest, then tunes the traffic between tiers."""

    def best_plan(self, start: Plan) -> Plan:
        plan = super().best_plan(start)
        for level in range(1, len(plan.tiers)):
            if plan.names[level] == Medium.SSD:
                plan = self._tuned(plan, level, "min_return", _MIN_RETURNS, _written(level))
            if plan.tiers[level].placement is Placement.EXCLUSIVE:
                plan = self._tuned(plan, level - 1, "headroom", _HEADROOMS, _waits(level))
        return plan

    def moves(self) -> Iterator[Callable[[Plan, int], list[Plan]]]:
        yield self.engine.variants
        yield self.rivals

    def rivals(self, plan: Plan, level: int) -> list[Plan]:
        runs = (self.screen.trials[plan], self.trials.done.get(plan))
        if not any(run and run.result.tiers[level].filled for run in runs):
            return []
        names = self.principles.candidates(self.crowding(plan.names[level]))
        return [rival for name in names if (rival := plan.with_policy(level, name)) != plan]

    def granularity(self, plan: Plan, level: int) -> tuple[str, float]:
        """The coarsest unit that costs LRU almost nothing in a tier, and what it costs."""
        by_block = plan.with_policy(level, "lru")
        for unit, policy in GRANULARITIES.items():
            loss = -self.screen.whole_gain(plan.with_policy(level, policy), over=by_block)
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
        """Return the setting of a forecast with the least burden, if that costs little."""
        policy, screen, judge = plan.tiers[level].policy, self.screen, self.judge
        if policy.info.name != "forecast":
            return plan
        variants = [plan.with_policy(level, f"{policy.text}:{parameter}={v}") for v in values]
        screen.trials.run(variants)
        cheap = [v for v in variants if screen.whole_gain(v, over=plan) >= -NEGLIGIBLE_LOSS]
        best = min([plan, *cheap], key=lambda variant: burden(screen.trials[variant].result))
        is_cheap = judge.whole_gain(best, over=plan) >= -NEGLIGIBLE_LOSS
        return best if is_cheap and judge.confirms(best, self.default, self.min_gain) else plan


def unrestricted_gain(search: Search, plan: Plan) -> float:
    """What exclusive tiers of one policy gain over `plan` in replay: a floor for any plan."""
    screen = search.screen
    forecast = "forecast:objective=hits" if screen.objective is Objective.HIT_RATIO else "forecast"
    probes = []
    for policy in map(PolicySpec.parse, ("lru", forecast)):
        tiers = (replace(tier, policy=policy, placement=_most_room(tier)) for tier in plan.tiers)
        probes.append(Plan(plan.names, tuple(tiers)).changed(0, placement=Placement.WRITE_THROUGH))
    screen.trials.run(probes)
    return max(0.0, *(screen.whole_gain(probe, over=plan) for probe in probes))


def _most_room(tier: TierSpec) -> Placement:
    return Placement.WRITE_THROUGH if tier.is_shared else Placement.EXCLUSIVE


def _written(level: int) -> Callable[[PlanResult], int]:
    return lambda result: result.tiers[level].written_bytes


def _waits(level: int) -> Callable[[PlanResult], int]:
    return lambda result: result.tiers[level].waited_demotions
