"""Run a trace through a deployment."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import Accounting
from kvtune.errors import InputError
from kvtune.native.callbacks import raise_pending
from kvtune.native.jit import kernel
from kvtune.native.pointers import StructList, item_at
from kvtune.native.structs import Table
from kvtune.policies.core.interface import NONE, Moment
from kvtune.sim.admission import entry_times_s
from kvtune.sim.deployment import Deployment
from kvtune.sim.memory import Memory
from kvtune.sim.meters import Gaps, Timeline
from kvtune.sim.replay import Replayer
from kvtune.sim.requests import new_requests
from kvtune.sim.routers import Router
from kvtune.sim.scheduler import PEAKS, TOTALS, Scheduler, new_state
from kvtune.sim.step_cost import StepCost
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s

_REQUESTS_PER_STEP = 2048  # between chances to report progress or to be interrupted


@dataclass(frozen=True)
class FleetRun:
    """A finished run."""

    trace: Trace
    deployment: Deployment
    requests: Table
    entry_s: Floats  # arrival, plus the wait for admission control
    cost: StepCost
    timeline: Timeline
    gaps: Gaps
    counts: dict[str, int]  # the fleet's totals, and the highest peaks of any replica

    @cached_property
    def was_served(self) -> NDArray[np.bool_]:
        return np.asarray(self.requests.replica != NONE)

    @cached_property
    def duration_s(self) -> float:
        return float(self.requests.last_token_s.max())

    def ttft_s(self, quantile: float) -> float:
        ttft_s = (self.requests.first_token_s - self.trace.arrival_s)[self.was_served]
        return float(np.quantile(ttft_s, quantile, method="inverted_cdf"))

    def mean_level(self, level: int) -> float:
        """Per replica."""
        replica_s = self.duration_s * self.deployment.replicas
        return float(self.timeline.integrals[:, level].sum() / replica_s)


def fitting(trace: Trace, hbm_pages: int) -> NDArray[np.bool_]:
    """Which requests fit in HBM with all of their output but the last token, which needs no KV."""
    kept_tokens = np.maximum(trace.input_tokens, 1) + np.maximum(trace.output_tokens - 1, 0)
    return np.asarray(-(-kept_tokens // trace.block_tokens) <= hbm_pages)


def serve(
    trace: Trace, deployment: Deployment, on_progress: Callable[[float], None] = lambda share: None
) -> FleetRun:
    """Serve a trace that keeps its output, and whose blocks are the engine's pages."""
    fits = fitting(trace, deployment.hbm_pages)
    if not fits.any():
        raise InputError(
            f"no request fits in {deployment.hbm_pages * trace.block_tokens:,} tokens of HBM with "
            "its output. Give a larger --hbm."
        )
    requests, timeline, gaps = new_requests(trace), Timeline.empty(), Gaps.empty()
    batching, plan = deployment.batching, deployment.plan
    longest_tokens = int(requests.final_tokens[fits].max())
    cost = StepCost.of(deployment.cost, batching.max_num_batched_tokens, longest_tokens)
    simulation = Replayer(trace, Accounting(trace, deployment.cost.replica).prefix_cost)
    replicas = [
        Scheduler(
            Memory.of(simulation, plan, deployment.cost),
            requests,
            cost,
            timeline,
            gaps,
            step_tokens=batching.max_num_batched_tokens,
            reserves_whole_prompt=batching.reserve_full_isl,
            watermark_pages=int(batching.watermark * (deployment.hbm_pages + 1)),  # its null block
            running=np.zeros(min(batching.max_num_seqs, len(trace)), np.int32),
            state=new_state(),
        )
        for _ in range(deployment.replicas)
    ]
    entry_s = entry_times_s(trace, deployment)
    order = np.argsort(entry_s, kind="stable")
    order = np.append(order[fits[order]], NONE)
    fleet, router = StructList.of(replicas), Router.of(simulation, deployment)
    for start in range(0, len(order), _REQUESTS_PER_STEP):
        arrivals = order[start : start + _REQUESTS_PER_STEP]
        _serve_arrivals(fleet, router, arrivals, entry_s)
        raise_pending()
        on_progress(len(arrivals) / len(order))

    if (requests.tokens != requests.final_tokens)[fits].any():
        raise AssertionError("a request never ended")
    if any(replica.memory.used_pages() for replica in replicas):
        raise AssertionError("pages are held after the last request")
    counts = {key: sum(int(replica.state[key]) for replica in replicas) for key in TOTALS}
    counts |= {key: max(int(replica.state[key]) for replica in replicas) for key in PEAKS}
    return FleetRun(trace, deployment, requests, entry_s, cost, timeline, gaps, counts)


@kernel
def _serve_arrivals(
    replicas: StructList[Scheduler], router: Router, arrivals: Int64s, entry_s: Floats
) -> None:
    """NONE ends the arrivals, and lets every replica finish."""
    for request in arrivals:
        now = Moment(request, math.inf if request == NONE else entry_s[request])
        end_s = 0.0
        for index in range(replicas.length()):
            item_at(replicas, index).run_until(now.time_s)
            end_s = max(end_s, item_at(replicas, index).state.metered_s)
        if request == NONE:
            for index in range(replicas.length()):
                item_at(replicas, index).meter(end_s)
        else:
            replicas.first.requests[request].replica = chosen = router.route(replicas, now)
            item_at(replicas, chosen).receive(now)
