"""What no fleet of a kind of replica can beat: each request alone, with nothing ever evicted."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kvtune.advice.latency import goal_result
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.records.fleet_size import Floor
from kvtune.records.latency import Goal
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import fitting
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s


@once_per_trace
def reusable_tokens(trace: Trace) -> Int64s:
    seen_tokens = prefixes_of(trace).blocks * trace.block_tokens
    return np.minimum(seen_tokens, np.maximum(trace.input_tokens - 1, 0))


def prefill_s(deployment: Deployment, input_tokens: Int64s, hit_tokens: Int64s) -> Floats:
    flops = deployment.cost.replica.model.prefill_flops
    new_flops = flops(input_tokens) - flops(hit_tokens)
    return deployment.cost.compute_time_s(input_tokens - hit_tokens, new_flops)


def idle_ttft_s(deployment: Deployment, input_tokens: Int64s, hit_tokens: Int64s) -> Floats:
    compute_s = prefill_s(deployment, input_tokens, hit_tokens)
    return deployment.cost.idle_ttft_s(input_tokens - hit_tokens, compute_s, deployment.step_tokens)


@dataclass(frozen=True)
class Unloaded:
    trace: Trace
    deployment: Deployment

    @cached_property
    def fits(self) -> NDArray[np.bool_]:
        return fitting(self.trace, self.deployment)

    @cached_property
    def ttft_s(self) -> Floats:
        trace = self.trace
        return idle_ttft_s(self.deployment, trace.input_tokens, reusable_tokens(trace))[self.fits]

    @property
    def tpot_s(self) -> Floats:
        return self._step_s[self._later_tokens > 0]

    @property
    def e2e_s(self) -> Floats:
        return self.ttft_s + self._later_tokens * self._step_s

    @cached_property
    def prefill_work_s(self) -> float:
        trace = self.trace
        return float(prefill_s(self.deployment, trace.input_tokens, reusable_tokens(trace)).sum())

    @cached_property
    def decode_work_s(self) -> float:
        """What no batch can share: each token's products and its attention."""
        token_s = self.deployment.sides[-1].cost.token_s
        return float((self._later_tokens * (token_s + self._attention_s)).sum())

    @property
    def busy_replicas(self) -> float:
        """That this work would keep busy. A trace without duration is taken to last a minute."""
        return (self.prefill_work_s + self.decode_work_s) / (self.trace.arrival_s[-1] or 60.0)

    def floors(self, goals: Sequence[Goal]) -> list[Floor]:
        replica, refused, floors = self.deployment.cost.replica, int((~self.fits).sum()), []
        for goal in goals:
            times_s = getattr(self, f"{goal.metric}_s")
            over_limit = int((times_s > goal.limit_s).sum()) + refused
            floor = Floor(
                gpu=replica.gpu.name,
                tp=replica.tp,
                kv_dtype=replica.kv_dtype,
                goal=goal_result(goal, times_s, refused),
                over_limit_ratio=over_limit / max(len(times_s) + refused, 1),
                least_new_tokens=self._least_tokens_over(goal.limit_s)
                if goal.metric == "ttft"
                else None,
            )
            floors.append(floor)
        return floors

    def _least_tokens_over(self, limit_s: float) -> int | None:
        def cold_s(tokens: int) -> float:
            lengths = np.array([tokens, 0])
            return float(idle_ttft_s(self.deployment, lengths[:1], lengths[1:])[0])

        lengths = range(1, int(self.trace.input_tokens.max()) + 1)
        first = bisect_right(lengths, limit_s, key=cold_s)
        return lengths[first] if first < len(lengths) else None

    @cached_property
    def _later_tokens(self) -> Int64s:
        return np.maximum(self.trace.output_tokens[self.fits] - 1, 0)

    @cached_property
    def _attention_s(self) -> Floats:
        """Of a token in the middle of each answer."""
        cost = self.deployment.sides[-1].cost
        depth = self.trace.input_tokens[self.fits] + 1 + self._later_tokens // 2
        flops = cost.replica.model.attention_flops
        kv_bytes = cost.replica.decode_bytes(depth)
        return cost.decode_attention_s(kv_bytes, flops(depth) - flops(depth - 1))

    @cached_property
    def _step_s(self) -> Floats:
        return self.deployment.sides[-1].cost.step_s(np.ones(1)) + self._attention_s


def worst_ratio(floors: Sequence[Floor]) -> float:
    return max((floor.goal.ratio for floor in floors), default=math.inf)
