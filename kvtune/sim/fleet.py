"""The fleet: replicas behind a router, driven by arrivals, step ends and finished loads."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import Accounting
from kvtune.cache.assembly import Caches
from kvtune.cache.moves import MoveLog
from kvtune.errors import InputError
from kvtune.native.callbacks import raise_pending
from kvtune.native.jit import helper, kernel
from kvtune.native.pointers import StructList, item_at
from kvtune.native.structs import Struct
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import Moment
from kvtune.sim.admission import entry_times_s
from kvtune.sim.arrivals import Arrivals
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet_run import FleetRun
from kvtune.sim.meters import Gaps, Timeline
from kvtune.sim.paging import in_pages, output_can_be_hit
from kvtune.sim.pools import most_in_side_pools, new_pool, pages_to_run
from kvtune.sim.requests import most_tokens, new_requests
from kvtune.sim.routers import Router
from kvtune.sim.scheduler import PEAKS, TOTALS, Scheduler, new_state
from kvtune.sim.steady_decode import run_steady_steps
from kvtune.sim.step_cost import StepCost
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

_ARRIVALS_PER_CALL = 2048  # between chances to report progress or to be interrupted


def fitting(trace: Trace, deployment: Deployment) -> NDArray[np.bool_]:
    """Which requests fit in the top tier with their output. An engine refuses the others."""
    pages = deployment.in_pages(trace.block_tokens).plan.tiers[0].capacity_blocks
    return pages_to_run(most_tokens(trace), deployment.block_tokens, deployment.hybrid) <= pages


def run_fleet(
    trace: Trace,
    deployment: Deployment,
    on_progress: Callable[[float], None] = lambda share: None,
    *,
    only: NDArray[np.bool_] | None = None,
    waits_for: Int64s | None = None,
    log: MoveLog | None = None,
) -> FleetRun:
    """Serve the requests that fit, or `only` some of them, and return what became of each.

    A request isn't sent before the one that it `waits_for` has been answered.
    """
    is_sent = fitting(trace, deployment) & (True if only is None else only)
    deployment = deployment.in_pages(trace.block_tokens)
    trace = in_pages(trace, deployment.page_tokens, deployment.hybrid)
    if not is_sent.any():
        raise InputError(
            f"no request fits in {deployment.pool_tokens:,} tokens of HBM with its output. "
            "Give it a larger pool with --hbm."
        )
    caches = Caches(
        trace,
        Accounting(trace, deployment.cost.replica).prefix_cost,
        deployment.plan.tiers,
        is_scheduled=True,
        output_can_be_hit=output_can_be_hit(trace),
        log=MoveLog.with_room(0) if log is None else log,
        hybrid=deployment.hybrid,
    )
    arrivals = Arrivals.of(
        entry_times_s(trace, deployment),
        is_sent,
        waits_for,
        deployment.concurrency,
        deployment.cost.front_end_s,
    )
    replicas = _new_replicas(caches, deployment, arrivals, int(most_tokens(trace)[is_sent].max()))
    answers_send = waits_for is not None or deployment.concurrency is not None
    is_shared = any(tier.is_shared for tier in deployment.plan.tiers)
    are_coupled = len(replicas) > 1 and (answers_send or is_shared)
    fleet = _Fleet(
        StructList.of(replicas), Router.of(trace, deployment), Heap.of(len(replicas)), are_coupled
    )
    arrived = _ARRIVALS_PER_CALL
    while arrived == _ARRIVALS_PER_CALL:
        arrived = _run_events(fleet, _ARRIVALS_PER_CALL)
        raise_pending()
        on_progress(arrived / is_sent.sum())

    first = replicas[0]
    if (first.requests.tokens != first.requests.final_tokens)[is_sent].any():
        raise AssertionError("a request never ended")
    if any(replica.pool.used_pages() for replica in replicas):
        raise AssertionError("pages are held after the last request")
    counts = {key: sum(int(replica.state[key]) for replica in replicas) for key in TOTALS}
    counts |= {key: max(int(replica.state[key]) for replica in replicas) for key in PEAKS}
    return FleetRun(
        trace,
        deployment,
        first.requests,
        caches.ledger,
        arrivals.entry_s,
        first.cost,
        first.timeline,
        first.gaps,
        counts,
        filled=[caches.has_filled(level) for level in range(len(caches.tiers))],
        link_busy_s=[sum(float(tier.link.busy_s) for tier in tiers) for tiers in caches.tiers],
    )


def _new_replicas(
    caches: Caches, deployment: Deployment, arrivals: Arrivals, longest_tokens: int
) -> list[Scheduler]:
    trace, batching, plan = caches.trace, deployment.batching, deployment.plan
    requests, timeline, gaps = (
        new_requests(trace, caches.output_can_be_hit),
        Timeline.empty(),
        Gaps.empty(),
    )
    cost = StepCost.of(deployment.cost, deployment.step_tokens, longest_tokens + 1)
    pool_pages = plan.tiers[0].capacity_blocks + 1  # with vLLM's null block
    most_running = min(
        batching.max_num_seqs, len(trace), most_in_side_pools(caches.hybrid, plan.tiers[0])
    )
    replicas = [
        Scheduler(
            new_pool(caches, plan.tiers[0], most_running),
            requests,
            arrivals,
            cost,
            timeline,
            gaps,
            step_tokens=deployment.step_tokens,
            reserves_whole_prompt=batching.reserve_full_isl,
            watermark_pages=int(batching.watermark * pool_pages),
            is_prefill_first=batching.prefill_first,
            steps_ahead=int(batching.async_scheduling),
            poll_steps=batching.scheduler_recv_interval - 1,
            running=np.zeros(most_running, np.int32),
            state=new_state(),
        )
        for _ in range(deployment.replicas)
    ]
    for name, tiers in zip(plan.names[1:], caches.tiers[1:], strict=True):
        for tier in tiers:
            tier.link["block_s"] = deployment.cost.token_load_s(name) * trace.block_tokens
    return replicas


class _Fleet(Struct):
    replicas: StructList[Scheduler]
    router: Router
    due: Heap  # replicas by their next event
    are_coupled: bool  # by a shared tier, or by answers that cause arrivals


@kernel
def _run_events(fleet: _Fleet, most_arrivals: int) -> int:
    """Return the arrivals that it has handled: fewer once the run is over."""
    arrivals, due, arrived = fleet.replicas.first.arrivals, fleet.due, 0
    for index in range(due.size.entries, fleet.replicas.length()):
        due.insert(index, math.inf, index)
    while arrived < most_arrivals:
        index, arrival_s = due.lowest(), arrivals.next_s()
        if not _run_replica(item_at(fleet.replicas, index), arrival_s, fleet.are_coupled):
            if arrival_s == math.inf:
                _meter_to_the_end(fleet.replicas)
                break
            now, arrived = Moment(arrivals.take(), arrival_s), arrived + 1
            index = fleet.router.route(fleet.replicas, now)
            fleet.replicas.first.requests[now.request].replica = index
            item_at(fleet.replicas, index).receive(now)
        state = item_at(fleet.replicas, index).state
        due.update(index, state.clock_s, index + (not state.is_in_step) * fleet.replicas.length())
    return arrived


@helper
def _run_replica(replica: Scheduler, arrival_s: float, is_coupled: bool) -> bool:
    """Handle its events before an arrival, and say whether it had any.

    At one time, steps end, then requests arrive, then steps start. A replica that nothing but an
    arrival can affect needn't take turns with the others.
    """
    state, has_run = replica.state, False
    while not (has_run and is_coupled):
        if state.is_in_step and state.clock_s <= arrival_s:
            replica.finish_step()
            arrival_s = replica.arrivals.next_s()  # an answer may have caused one
            if not is_coupled:
                run_steady_steps(replica, arrival_s)
        elif not state.is_in_step and state.clock_s < arrival_s:
            replica.start_step()
        else:
            break
        has_run = True
    return has_run


@helper
def _meter_to_the_end(replicas: StructList[Scheduler]) -> None:
    end_s = 0.0
    for index in range(replicas.length()):
        end_s = max(end_s, item_at(replicas, index).state.metered_s)
    for index in range(replicas.length()):
        item_at(replicas, index).meter(end_s)
