"""Replay finds promising changes, one at a time. The fleet keeps those that hold up later on."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from kvtune.advice.confidence import Judge
from kvtune.advice.principles import Principles
from kvtune.advice.trials import Trials
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.records.choices import Objective

_MOST_ROUNDS = 2
# The earlier part includes the caches' warm-up, in which no policy can gain.
_PROMISING_SHARE_OF_MIN_GAIN = 0.5


class Search:
    """`judge` has the last word. Where no fleet is run, its trials are those of the screen."""

    def __init__(
        self, judge: Judge, screen: Trials, principles: Principles, engine: Engine, min_gain: float
    ) -> None:
        self.judge, self.trials, self.default = judge, judge.trials, screen.base.plan
        self.principles, self.engine, self.min_gain = principles, engine, min_gain
        self.screen = Judge(screen, judge.objective)
        self._screens = [self.screen]
        if judge.objective is Objective.TAIL_TTFT and screen is not judge.trials:
            # In a queue, the tail follows everyone's prefill time more than its own.
            self._screens.append(Judge(screen, Objective.PREFILL_TIME))

    def best_plan(self, start: Plan) -> Plan:
        """`start` has the tiers that are worth having."""
        plan, steps = start, [s for by in self._screens for s in self._promising_steps(start, by)]
        self.trials.run([start, *steps])
        for step in steps:
            plan = step if self._improves(step, plan, start) else plan
        for level in range(len(plan.tiers)):
            for variants in self.moves():
                plan = self.drop_unconfirmed_changes(plan, variants(plan, level), start)
        # Replay can't see what queues do, so each tier's best rival gets a run whatever it showed.
        self.trials.run(r for level in range(len(plan.tiers)) for r in self.finalists(plan, level))
        for level in range(len(plan.tiers)):
            for rival in self.finalists(plan, level):
                if self.judge.tuning_gain(rival, plan) > 0 and self._improves(rival, plan, start):
                    plan = rival
        return plan

    def moves(self) -> Iterator[Callable[[Plan, int], list[Plan]]]:
        """The kinds of change to try on a tier, in order."""
        yield self.rivals

    def rivals(self, plan: Plan, level: int) -> list[Plan]:
        """`plan` with other policies in one tier."""
        return list(filter(self.trials.can_run, self.engine.variants(plan, level)))

    def finalists(self, plan: Plan, level: int) -> list[Plan]:
        """The best rivals of a default policy that has had to evict."""
        if self.is_changed(plan, level) or not self.trials[plan].result.tiers[level].filled:
            return []
        rivals = self.rivals(plan, level)
        return [most_promising(by, plan, rivals) for by in self._screens] if rivals else []

    def is_changed(self, plan: Plan, level: int) -> bool:
        return plan.tiers[level].policy != self.default.by_name[plan.names[level]].policy

    def crowding(self, name: str) -> float:
        """The share of what the default, always a kind of LRU, writes to a tier for one use."""
        screen = self.screen.trials
        tier = screen[self.default].result.tiers[self.default.names.index(name)]
        written_blocks = tier.written_bytes * tier.capacity_blocks // tier.capacity_bytes
        return self.principles.crowding(written_blocks * screen.base.replicas)

    def drop_unconfirmed_changes(self, plan: Plan, variants: list[Plan], start: Plan) -> Plan:
        """Undo a change that came along with a good one, but has no sure gain of its own."""
        plainer = min([plan, *variants], key=self._departures)
        if plainer == plan or self.judge.confirms(plan, plainer, 0):
            return plan
        return plainer if self.judge.confirms(plainer, start, self.min_gain) else plan

    def _improves(self, new: Plan, plan: Plan, start: Plan) -> bool:
        if not all(self.judge.confirms(new, over, self.min_gain) for over in (plan, start)):
            return False
        before, after = (replace(self.trials.base, plan=each).step_tokens for each in (plan, new))
        if after < before and self.trials.answers_sooner(plan, new, self.min_gain):
            return False  # smaller steps leave more memory, but they cost throughput
        # Loads overlap computing, so a gain in load time alone may be worth nothing.
        saves_gpu_time = self.trials[new].result.gpu_time_s < self.trials[plan].result.gpu_time_s
        is_for_time = self.judge.objective is Objective.PREFILL_TIME
        return (
            not is_for_time
            or saves_gpu_time
            or self.trials.answers_sooner(new, plan, self.min_gain)
        )

    def _departures(self, plan: Plan) -> int:
        usual = self.default.by_name
        return sum(
            (tier.policy != usual[name].policy) + (tier.placement != usual[name].placement)
            for name, tier in plan.by_name.items()
        )

    def _promising_steps(self, start: Plan, screen: Judge) -> list[Plan]:
        """Plans that each improve on the one before, on the earlier part of the trace."""
        steps = [start]
        for _ in range(_MOST_ROUNDS):
            before = steps[-1]
            for level in range(len(before.tiers)):
                for variants in self.moves():
                    plan = steps[-1]
                    best = most_promising(screen, plan, [plan, *variants(plan, level)])
                    gain = screen.tuning_gain(best, over=plan)
                    if gain > 0 and gain >= _PROMISING_SHARE_OF_MIN_GAIN * self.min_gain:
                        steps.append(best)
            if steps[-1] == before:
                break
        return steps[1:]


def most_promising(judge: Judge, plan: Plan, variants: list[Plan]) -> Plan:
    judge.trials.run([plan, *variants])
    return max(variants, key=lambda variant: judge.tuning_gain(variant, over=plan))
