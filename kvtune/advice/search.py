"""Find the best plan one change at a time. Every change has to earn its place."""

from collections.abc import Callable, Iterable

from kvtune.advice.principles import GRANULARITIES, Principles
from kvtune.advice.trials import Trials
from kvtune.records.choices import Placement
from kvtune.records.recommendation import PlanResult
from kvtune.replay.plan import Plan

NEGLIGIBLE_LOSS = 0.005
_MOST_ROUNDS = 3
_MIN_RETURNS = (0.05, 0.1, 0.2, 0.4)
_HEADROOMS = (0.01, 0.03, 0.1)


class Search:
    def __init__(self, trials: Trials, default: Plan, min_gain: float) -> None:
        self.trials, self.default, self.min_gain = trials, default, min_gain
        self.principles = Principles(trials.accounting, trials.simulation.hit_rule)

    def best_plan(self) -> Plan:
        """Return a plan that no single change improves by `min_gain`, with its traffic tuned."""
        plan = self.default
        for _ in range(_MOST_ROUNDS):
            before = plan
            for level in range(len(plan.tiers)):
                for variants in (self.placement_variants, self.policy_variants):
                    plan = self._best([plan, *variants(plan, level)])
            if plan == before:
                break
        for level in range(1, len(plan.tiers)):
            plan = self._with_less_traffic(plan, level)
        return plan

    def placement_variants(self, plan: Plan, level: int) -> list[Plan]:
        return [plan.changed(level, placement=placement) for placement in Placement if level]

    def policy_variants(self, plan: Plan, level: int) -> list[Plan]:
        """A tier that never evicts gives the same result under every policy, so it keeps LRU."""
        if not self.trials[plan].result.tiers[level].filled:
            return [plan.with_policy(level, "lru")]
        names = self.principles.candidates(self.lru_written_blocks(plan, level))
        return [plan.with_policy(level, name) for name in names]

    def lru_written_blocks(self, plan: Plan, level: int) -> int:
        tier = self.trials[plan.with_policy(level, "lru")].result.tiers[level]
        return tier.written_bytes * tier.capacity_blocks // tier.capacity_bytes

    def granularity(self, plan: Plan, level: int) -> tuple[str, float]:
        """The coarsest unit that costs LRU almost nothing in a tier, and what it costs."""
        by_block = plan.with_policy(level, "lru")
        for unit, policy in GRANULARITIES.items():
            loss = -self.trials.gain(plan.with_policy(level, policy), over=by_block)
            if loss <= NEGLIGIBLE_LOSS:
                return unit, max(0.0, loss)
        return "block", 0.0

    def _best(self, variants: list[Plan]) -> Plan:
        """Return the fastest variant if it clearly beats the one closest to the default."""
        self.trials.run(variants)
        plainest = min(variants, key=self._departures)
        fastest = min(variants, key=self.trials.time_s)
        gain = self.trials.gain(fastest, over=plainest)
        return fastest if gain > 0 and gain >= self.min_gain else plainest

    def _departures(self, plan: Plan) -> int:
        return sum(
            (tier.policy != usual.policy) + (tier.placement != usual.placement)
            for tier, usual in zip(plan.tiers, self.default.tiers, strict=True)
        )

    def _with_less_traffic(self, plan: Plan, level: int) -> Plan:
        """Let a forecast keep dead blocks off the SSD, and demote before requests have to wait."""
        if plan.names[level] == "ssd":
            plan = self._tuned(
                plan, level, "min_return", _MIN_RETURNS, lambda r: r.tiers[level].written_bytes
            )
        if plan.tiers[level].placement is Placement.EXCLUSIVE:
            plan = self._tuned(
                plan, level - 1, "headroom", _HEADROOMS, lambda r: r.tiers[level].waited_demotions
            )
        return plan

    def _tuned(
        self,
        plan: Plan,
        level: int,
        parameter: str,
        values: Iterable[float],
        burden: Callable[[PlanResult], int],
    ) -> Plan:
        """Return the setting with the least burden, of those that cost almost no time."""
        policy, trials = plan.tiers[level].policy, self.trials
        if policy.info.name != "forecast":
            return plan
        variants = [plan.with_policy(level, f"{policy.text}:{parameter}={v}") for v in values]
        trials.run(variants)
        cheap = [
            variant
            for variant in variants
            if trials.gain(variant, over=plan) >= -NEGLIGIBLE_LOSS
            and trials.gain(variant, over=self.default) >= self.min_gain
        ]
        return min([plan, *cheap], key=lambda variant: burden(trials[variant].result))
