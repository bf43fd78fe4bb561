"""The passes of one arm: their summary, and the checks that they must pass to be believed."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from kvtune.gpu.server import Measurements, Server
from kvtune.records.validation import Arm, ArmTier

_ATTENTION_TOLERANCE = {"float32": 1e-4, "bfloat16": 2e-2}


@dataclass(frozen=True)
class ArmRuns:
    name: str
    server: Server
    checked: list[Measurements] = field(default_factory=list)
    timed: list[Measurements] = field(default_factory=list)

    @property
    def passes(self) -> list[Measurements]:
        return self.checked + self.timed

    @property
    def simulated_hit_blocks(self) -> list[int]:
        levels = range(len(self.server.plan.tiers))
        return [len(self.server.recording.hit_blocks(level)) for level in levels]

    def summary(self, predicted_time_s: float) -> Arm:
        plan, block_tokens = self.server.plan, self.server.trace.block_tokens
        loads = [sample for each in self.timed for sample in each.loads]
        tiers = [
            ArmTier(
                tier=name,
                policy=plan.tiers[level].policy.text,
                simulated_hit_tokens=self.simulated_hit_blocks[level] * block_tokens,
                measured_hit_tokens=int(self.timed[0].hit_blocks[level]) * block_tokens,
                measured_load_time_s=sum(x.time_s for x in loads if x.tier == name)
                / len(self.timed),
            )
            for level, name in enumerate(plan.names)
        ]
        times_s = np.array([each.request_times_s for each in self.timed])
        p50, p90, p99 = np.quantile(np.median(times_s, axis=0), [0.5, 0.9, 0.99]).tolist()
        return Arm(
            name=self.name,
            tiers=tiers,
            simulated_hit_tokens=sum(tier.simulated_hit_tokens for tier in tiers),
            measured_hit_tokens=sum(tier.measured_hit_tokens for tier in tiers),
            predicted_time_s=predicted_time_s,
            measured_time_s=float(times_s.sum(axis=1).mean()),
            priced_time_s=self.timed[0].priced_time_s,
            repeat_times_s=times_s.sum(axis=1).tolist(),
            ttft_p50_s=p50,
            ttft_p90_s=p90,
            ttft_p99_s=p99,
            decode_step_s=statistics.fmean(x for each in self.timed for x in each.decode_times_s),
            stale_pages=max(each.stale_pages for each in self.passes),
        )


def max_attention_error(runs: Sequence[ArmRuns]) -> float | None:
    """Return the largest relative error, or None if some output wasn't a number."""
    worst = max(error for run in runs for each in run.checked for error in each.attention_errors)
    return worst if math.isfinite(worst) else None


def failed_checks(runs: Sequence[ArmRuns]) -> list[str]:
    failures = []
    for run in runs:
        if stale := max(each.stale_pages for each in run.passes):
            failures.append(f"{run.name}: {stale:,} page reads found another block's tag.")
        if any(each.hit_blocks.tolist() != run.simulated_hit_blocks for each in run.passes):
            failures.append(f"{run.name}: the pool's hits differ from the simulator's.")
        capacity_blocks = run.server.recording.capacity_blocks
        if any(each.most_cached_pages > capacity_blocks for each in run.passes):
            failures.append(f"{run.name}: the pool held more pages than its capacity.")
    error, tolerance = max_attention_error(runs), _tolerance(runs[0])
    if error is None or error > tolerance:
        failures.append(f"Attention differs from the dense reference by more than {tolerance:g}.")
    return failures


def _tolerance(run: ArmRuns) -> float:
    return _ATTENTION_TOLERANCE[run.server.machine.shape.dtype]
