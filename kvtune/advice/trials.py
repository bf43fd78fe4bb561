"""What each plan would do on a trace, by one way of finding out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kvtune.analysis.accounting import share
from kvtune.cache.hierarchy import Ledger
from kvtune.cache.plan import Plan
from kvtune.records.media import Medium
from kvtune.records.recommendation import Load, PlanResult, TierResult
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet_run import percentile
from kvtune.sim.sweep import Runner, Sweeper
from kvtune.traces.tree import Floats, Int32s, Int64s


@dataclass(frozen=True)
class Trial:
    """The arrays are by request. Only a run of the fleet has routes and a load."""

    result: PlanResult
    prefill_s: Floats
    ttft_s: Floats
    hit_tokens: Int32s
    replica: Int32s | None = None
    load: Load | None = None


@dataclass(frozen=True, kw_only=True)
class Totals:
    """What a whole fleet did."""

    ledger: Ledger
    ledger_block_tokens: int
    filled: Sequence[bool]  # by tier
    hit_tokens: Int64s  # by tier
    load_s: Sequence[float]  # by tier
    input_tokens: int
    compute_saved_ratio: float
    prefill_s: float
    gpu_s: float

    def per_replica(self, deployment: Deployment, block_tokens: int, ttft_s: Floats) -> PlanResult:
        count, tiers = deployment.replicas, []
        for level, (name, spec) in enumerate(deployment.plan.by_name.items()):
            token_bytes = deployment.cost.replica.bytes_per_token_in(name)
            written_blocks = int(self.ledger.written_blocks[level].sum(dtype=np.int64))
            tier = TierResult(
                tier=name,
                policy=spec.policy.text,
                placement=spec.placement if level else None,
                capacity_blocks=spec.capacity_blocks,
                capacity_bytes=spec.capacity_blocks * block_tokens * token_bytes,
                hit_tokens=round(int(self.hit_tokens[level]) / count),
                written_bytes=written_blocks * self.ledger_block_tokens * token_bytes // count,
                waited_demotions=round(np.count_nonzero(self.ledger.waited_blocks[level]) / count),
                load_time_s=self.load_s[level] / count,
                filled=self.filled[level],
            )
            tiers.append(tier)
        return PlanResult(
            tiers=tiers,
            input_tokens=round(self.input_tokens / count),
            token_hit_ratio=share(self.hit_tokens.sum(), self.input_tokens),
            compute_saved_ratio=self.compute_saved_ratio,
            prefill_time_s=self.prefill_s / count,
            gpu_time_s=self.gpu_s / count,
            ttft_mean_s=float(ttft_s.mean()),
            ttft_p50_s=percentile(ttft_s, 0.5),
            ttft_p90_s=percentile(ttft_s, 0.9),
            ttft_p99_s=percentile(ttft_s, 0.99),
        )


def write_rates_of(result: PlanResult, replicas: int, duration_s: float) -> dict[str, float]:
    """The bytes a second that go into each tier. All replicas write to a shared one."""
    writers = {Medium.SHARED.value: replicas}
    return {
        t.tier: share(t.written_bytes * writers.get(t.tier, 1), duration_s) for t in result.tiers
    }


class Trials:
    """Runs each plan once, on the `base` deployment, and each other deployment once."""

    def __init__(
        self,
        runner: Runner[Deployment, Trial],
        base: Deployment,
        sweeper: Sweeper,
        serves_all: Callable[[Deployment], bool] = lambda deployment: True,
    ):
        self.runner, self.base, self.sweeper = runner, base, sweeper
        self._serves_all = serves_all
        self.done: dict[Plan | Deployment, Trial] = {}

    def can_run(self, wanted: Plan | Deployment) -> bool:
        """Another layout of a hybrid model may leave no room for the largest request."""
        return self._serves_all(self.deployment(wanted))

    def deployment(self, wanted: Plan | Deployment) -> Deployment:
        return replace(self.base, plan=wanted) if isinstance(wanted, Plan) else wanted

    def run(self, wanted: Iterable[Plan | Deployment]) -> None:
        """Run several side by side, ahead of asking for them."""
        new = [each for each in dict.fromkeys(wanted) if each not in self.done]
        deployments = [self.deployment(each) for each in new]
        self.done |= zip(new, self.sweeper.run(self.runner, deployments), strict=True)

    def __getitem__(self, wanted: Plan | Deployment) -> Trial:
        if wanted not in self.done:
            self.run([wanted])
        return self.done[wanted]

    def results_beside(self, plan: Plan) -> list[PlanResult]:
        """Of the other plans so far, by prefill time."""
        others = (t for other, t in self.done.items() if isinstance(other, Plan) and other != plan)
        return sorted((trial.result for trial in others), key=lambda each: each.prefill_time_s)

    def time_s(self, plan: Plan) -> float:
        return self[plan].result.prefill_time_s

    def gain(self, plan: Plan, over: Plan) -> float:
        """The share of the prefill time of `over` that `plan` saves."""
        return share(self.time_s(over) - self.time_s(plan), self.time_s(over))

    def answers_sooner(self, plan: Plan, than: Plan, min_gain: float) -> bool:
        """Loads overlap computing, so under load a tier can help although it is slow.

        A percentile alone shifts with any change of routes, so the mean must agree.
        """
        ours, theirs = self[plan].result, self[than].result
        pairs = (ours.ttft_mean_s, theirs.ttft_mean_s), (ours.ttft_p90_s, theirs.ttft_p90_s)
        return all(our_s < (1 - min_gain) * their_s for our_s, their_s in pairs)
