"""Find the best plan one change at a time, then keep the changes that hold up later on."""

from collections.abc import Callable, Iterator

from kvtune.advice.confidence import Judge
from kvtune.advice.principles import Principles
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.engines.tiers import tiers_by_name

_MOST_ROUNDS = 2
# The earlier part includes the caches' warm-up, in which no policy can gain.
_PROMISING_SHARE_OF_MIN_GAIN = 0.5


class Search:
    def __init__(self, judge: Judge, engine: Engine, default: Plan, min_gain: float) -> None:
        self.judge, self.trials, self.engine = judge, judge.trials, engine
        self.default, self.min_gain = default, min_gain
        self.principles = Principles(self.trials.accounting, self.trials.simulation.hit_rule)

    def best_plan(self) -> Plan:
        plan = self.default
        for step in self._promising_steps():
            if all(self.judge.confirms(step, over, self.min_gain) for over in (plan, self.default)):
                plan = step
        for level in range(len(plan.tiers)):
            for variants in self.moves():
                plan = self.drop_unconfirmed_changes(plan, variants(plan, level))
        return plan

    def moves(self) -> Iterator[Callable[[Plan, int], list[Plan]]]:
        """The kinds of change to try on a tier, in order."""
        yield self.rivals

    def rivals(self, plan: Plan, level: int) -> list[Plan]:
        """`plan` with other policies in one tier."""
        return self.engine.variants(plan, level)

    def most_promising(self, plan: Plan, variants: list[Plan]) -> Plan:
        self.trials.run(variants)
        return max(variants, key=lambda variant: self.judge.tuning_gain(variant, over=plan))

    def default_written_blocks(self, plan: Plan, level: int) -> int:
        """What the engine's default, which is always a kind of LRU, writes to a tier of `plan`."""
        tier = self.trials[self.default].result.tiers[self.default.names.index(plan.names[level])]
        return tier.written_bytes * tier.capacity_blocks // tier.capacity_bytes

    def drop_unconfirmed_changes(self, plan: Plan, variants: list[Plan]) -> Plan:
        """Undo a change that came along with a good one, but has no sure gain of its own."""
        plainer = min([plan, *variants], key=self._departures)
        if plainer == plan or self.judge.confirms(plan, plainer, 0):
            return plan
        return plainer if self.judge.confirms(plainer, self.default, self.min_gain) else plan

    def _departures(self, plan: Plan) -> int:
        usual = tiers_by_name(self.default)
        return sum(
            (tier.policy != usual[name].policy) + (tier.placement != usual[name].placement)
            for name, tier in tiers_by_name(plan).items()
        )

    def _promising_steps(self) -> list[Plan]:
        """Plans that each improve on the one before, on the earlier part of the trace."""
        steps = [self.default]

        def consider(variants: list[Plan]) -> None:
            best = self.most_promising(steps[-1], [steps[-1], *variants])
            gain = self.judge.tuning_gain(best, over=steps[-1])
            if gain > 0 and gain >= _PROMISING_SHARE_OF_MIN_GAIN * self.min_gain:
                steps.append(best)

        # Every later step builds on these, so a tier goes only if that is sure to stand.
        for level in range(len(self.default.tiers) - 1, 0, -1):
            shorter = steps[-1].without(level)
            if not self.engine.refusal(shorter) and self.judge.confirms(
                shorter, steps[-1], self.min_gain
            ):
                steps.append(shorter)
        for _ in range(_MOST_ROUNDS):
            before = steps[-1]
            for level in range(len(before.tiers)):
                for variants in self.moves():
                    consider(variants(steps[-1], level))
            if steps[-1] == before:
                break
        return steps[1:]
