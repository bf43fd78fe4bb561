"""Trials on the fleet, with its router and its queues."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kvtune.advice.diagnosis import is_overloaded
from kvtune.advice.latency import goal_results
from kvtune.advice.trials import Totals, Trial
from kvtune.analysis.accounting import share
from kvtune.records.latency import Goal
from kvtune.records.recommendation import Load
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import fitting, run_fleet
from kvtune.sim.fleet_run import FleetRun
from kvtune.sim.meters import PINNED
from kvtune.sim.sweep import Report
from kvtune.traces.trace import Trace


@dataclass(frozen=True)
class FleetTrial:
    """Every deployment serves the same requests, or one that refuses some would look quicker."""

    trace: Trace
    is_served: NDArray[np.bool_]
    goals: Sequence[Goal] = ()

    def compile(self, deployments: Sequence[Deployment]) -> None:
        """Nothing here is timed."""

    def serves_all(self, deployment: Deployment) -> bool:
        return not deployment.hybrid or bool(fitting(self.trace, deployment)[self.is_served].all())

    def run(self, deployment: Deployment, on_progress: Report) -> Trial:
        run = run_fleet(self.trace, deployment, on_progress, only=self.is_served)
        return self.trial_of(deployment, run)

    def trial_of(self, deployment: Deployment, run: FleetRun) -> Trial:
        cost, rows, served = deployment.cost, run.requests, run.was_served
        input_tokens, hit_tokens = self.trace.input_tokens[served], rows.hit_tokens[served]
        flops, saved_flops = map(cost.replica.model.prefill_flops, (input_tokens, hit_tokens))
        gpu_s = cost.compute_time_s(input_tokens - hit_tokens, flops - saved_flops)
        gpu_s += rows.recompute_s[served]
        prefill_s = gpu_s + rows.load_s[served]
        totals = Totals(
            ledger=run.ledger,
            ledger_block_tokens=run.trace.block_tokens,
            filled=run.filled,
            hit_tokens=run.tier_hit_tokens(),
            load_s=run.link_busy_s,
            input_tokens=int(input_tokens.sum()),
            compute_saved_ratio=share(np.sum(saved_flops), np.sum(flops)),
            prefill_s=float(prefill_s.sum()),
            gpu_s=float(gpu_s.sum()),
        )
        result = totals.per_replica(deployment, self.trace.block_tokens, run.ttft_s)
        result.goals = goal_results(run, self.goals)
        load = Load(
            replicas=deployment.replicas,
            router=deployment.router,
            input_share_ratio=1 / deployment.replicas,
            pinned_hbm_ratio=run.mean_level(PINNED) / run.deployment.plan.tiers[0].capacity_blocks,
            ttft_p90_s=result.ttft_p90_s,
            overloaded=is_overloaded(run),
        )
        return Trial(result, prefill_s, run.ttft_s, hit_tokens, rows.replica[served], load)
