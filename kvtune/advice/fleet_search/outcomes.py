"""Simulates each fleet once, and keeps what the search compares."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from kvtune.advice.costs import cost_per_month, fleet_bytes
from kvtune.advice.diagnosis import is_overloaded
from kvtune.advice.fleet_search.bottleneck import bottleneck_of
from kvtune.advice.fleet_search.space import Choice, Space
from kvtune.advice.fleet_spec import Deployed
from kvtune.advice.fleet_trial import FleetTrial
from kvtune.advice.simulate.caveats import lateness_notices
from kvtune.records.common import Notice
from kvtune.records.fleet_size import Bottleneck
from kvtune.records.latency import Goal, GoalResult
from kvtune.records.prices import Prices
from kvtune.records.recommendation import PlanResult
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.sweep import Report, Sweeper
from kvtune.traces.trace import Trace


@dataclass(frozen=True)
class Outcome:
    """Nothing here is by request, so that hundreds of them stay small."""

    result: PlanResult
    tpot_mean_s: float | None
    rejected_requests: int
    worst_goal: GoalResult
    bottleneck: tuple[Bottleneck, float | None]  # for that goal
    notices: list[Notice]
    is_overloaded: bool


@dataclass(frozen=True)
class GoalTrial:
    trace: Trace
    goals: Sequence[Goal]

    def compile(self, deployments: Sequence[Deployment]) -> None:
        """Nothing here is timed."""

    def run(self, deployment: Deployment, on_progress: Report) -> Outcome:
        run = run_fleet(self.trace, deployment, on_progress)
        result = FleetTrial(self.trace, run.was_served, self.goals).trial_of(deployment, run).result
        worst = max(result.goals, key=lambda goal: goal.ratio)
        return Outcome(
            result=result,
            tpot_mean_s=run.tpot_mean_s,
            rejected_requests=int(np.count_nonzero(~run.was_served)),
            worst_goal=worst,
            bottleneck=bottleneck_of(self.trace, run, worst),
            notices=lateness_notices(run),
            is_overloaded=is_overloaded(run),
        )


class Outcomes:
    def __init__(
        self, trial: GoalTrial, space: Space, prices: Sequence[Prices], sweeper: Sweeper
    ) -> None:
        """`prices` are by shape."""
        self.trial, self.space, self.prices, self.sweeper = trial, space, prices, sweeper
        self.done: dict[Choice, Outcome] = {}
        self.deployed = cache(self._deployed)

    def run(self, choices: Iterable[Choice]) -> None:
        """Those that the engine can run, side by side."""
        new = {
            choice: deployed.deployment
            for choice in choices
            if choice not in self.done and (deployed := self.deployed(choice))
        }
        self.done |= zip(new, self.sweeper.run(self.trial, list(new.values())), strict=True)

    def ratio(self, choice: Choice) -> float:
        """Of its worst goal's limit: it meets all goals up to 1."""
        self.run([choice])
        return self.done[choice].worst_goal.ratio if choice in self.done else math.inf

    def cost_per_month(self, choice: Choice) -> float | None:
        deployed, block_tokens = self.deployed(choice), self.trial.trace.block_tokens
        prices = self.prices[choice.shape]
        return cost_per_month(deployed.deployment, block_tokens, prices) if deployed else None

    def expense(self, choice: Choice) -> tuple[float, int, int]:
        """What is minimized: the cost, then GPUs, then memory."""
        if not (deployed := self.deployed(choice)):
            return math.inf, 0, 0
        memory_bytes = fleet_bytes(deployed.deployment, self.trial.trace.block_tokens).values()
        return self.cost_per_month(choice) or 0.0, deployed.deployment.gpus, sum(memory_bytes)

    def _deployed(self, choice: Choice) -> Deployed | None:
        return self.space.deploy(choice, self.trial.trace)
