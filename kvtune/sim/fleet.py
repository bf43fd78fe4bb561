"""Builds a deployment's replicas and router, and serves a trace on them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.conversations import previous_turns_of
from kvtune.cache.assembly import Caches
from kvtune.cache.moves import MoveLog
from kvtune.errors import InputError
from kvtune.native.callbacks import raise_pending
from kvtune.native.pointers import StructList
from kvtune.native.structs import Table
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.records.choices import ArrivalRule
from kvtune.sim.admission import entry_times_s
from kvtune.sim.arrivals import Arrivals
from kvtune.sim.deployment import Deployment
from kvtune.sim.events import Fleet, run_events
from kvtune.sim.fit import most_in_side_pools, pages_to_run
from kvtune.sim.fleet_run import FleetRun
from kvtune.sim.meters import Gaps, Timeline
from kvtune.sim.paging import in_pages, output_can_be_hit
from kvtune.sim.pools import new_pool
from kvtune.sim.requests import most_tokens, new_requests
from kvtune.sim.routers import Router
from kvtune.sim.scheduler import PEAKS, TOTALS, Scheduler, new_state
from kvtune.sim.step_cost import StepCost
from kvtune.sim.transfers import Transfers
from kvtune.sim.waiting import WaitingQueue
from kvtune.traces.trace import Trace

_ARRIVALS_PER_CALL = 2048  # between chances to report progress or to be interrupted

_previous_turns = once_per_trace(previous_turns_of)


class _Common(NamedTuple):
    """What all replicas share."""

    requests: Table
    arrivals: Arrivals
    timeline: Timeline
    gaps: Gaps
    transfers: Transfers


def fitting(trace: Trace, deployment: Deployment) -> NDArray[np.bool_]:
    """Which requests fit in the top tier with their output. An engine refuses the others."""
    fits = np.ones(len(trace), np.bool_)
    for side in deployment.in_pages(trace.block_tokens).sides:
        tokens = np.maximum(trace.input_tokens, 1) if side.decode else most_tokens(trace)
        pages = pages_to_run(tokens, side.block_tokens, side.hybrid)
        fits &= pages <= side.plan.tiers[0].capacity_blocks
    return fits


def run_fleet(
    trace: Trace,
    deployment: Deployment,
    on_progress: Callable[[float], None] = lambda share: None,
    *,
    only: NDArray[np.bool_] | None = None,
    log: MoveLog | None = None,
    skips_ahead: bool = True,
) -> FleetRun:
    """Serve the requests that fit, or `only` some of them, and return what became of each."""
    is_sent = fitting(trace, deployment) & (True if only is None else only)
    turns_wait = deployment.arrivals is ArrivalRule.AFTER_ANSWER and not deployment.concurrency
    waits_for = _previous_turns(trace) if turns_wait else None
    deployment = deployment.in_pages(trace.block_tokens)
    trace = in_pages(trace, deployment.page_tokens, deployment.hybrid)
    if not is_sent.any():
        pool_tokens = min(side.pool_tokens for side in deployment.sides)
        raise InputError(
            f"no request fits in {pool_tokens:,} tokens of HBM with its output. "
            "Give it a larger pool with --hbm."
        )
    due_s, longest_tokens = entry_times_s(trace, deployment), int(most_tokens(trace)[is_sent].max())
    common = _Common(
        new_requests(trace, output_can_be_hit(trace)),
        Arrivals.of(due_s, is_sent, waits_for, deployment.concurrency, deployment.cost.front_end_s),
        Timeline.empty(),
        Gaps.empty(),
        Transfers.of(deployment, longest_tokens),
    )
    caches = _new_caches(trace, deployment, log)
    replicas = _new_replicas(caches, deployment, common, longest_tokens, first_number=0)
    if decode := deployment.decode:
        own_caches = _new_caches(trace, decode, None)
        replicas += _new_replicas(own_caches, decode, common, longest_tokens, len(replicas))
    answers_send = waits_for is not None or deployment.concurrency is not None
    are_coupled = answers_send or deployment.plan.has_shared_tier or decode is not None
    fleet = Fleet(
        StructList.of(replicas),
        Router.of(trace, deployment),
        Heap.of(len(replicas)),
        Heap.of(len(replicas)),
        are_coupled and len(replicas) > 1,
        answers_send,
        skips_ahead,
    )
    arrived = _ARRIVALS_PER_CALL
    while arrived == _ARRIVALS_PER_CALL:
        arrived = run_events(fleet, _ARRIVALS_PER_CALL)
        raise_pending()
        on_progress(arrived / is_sent.sum() / len(deployment.sides))

    requests = common.requests
    if (requests.tokens != requests.final_tokens)[is_sent].any():
        raise AssertionError("a request never ended")
    if any(replica.pool.used_pages() for replica in replicas):
        raise AssertionError("pages are held after the last request")
    counts = {key: sum(int(replica.state[key]) for replica in replicas) for key in TOTALS}
    counts |= {key: max(int(replica.state[key]) for replica in replicas) for key in PEAKS}
    return FleetRun(
        trace,
        deployment,
        requests,
        caches.ledger,
        due_s,
        common.arrivals.entry_s,
        replicas[0].cost,
        common.timeline,
        common.gaps,
        counts,
        filled=[caches.has_filled(level) for level in range(len(caches.tiers))],
        link_busy_s=[sum(float(tier.link.busy_s) for tier in tiers) for tiers in caches.tiers],
    )


def _new_caches(trace: Trace, side: Deployment, log: MoveLog | None) -> Caches:
    return Caches(
        trace,
        Accounting(trace, side.cost.replica).prefix_cost,
        side.plan.tiers,
        is_scheduled=True,
        output_can_be_hit=output_can_be_hit(trace),
        log=MoveLog.with_room(0) if log is None else log,
        hybrid=side.hybrid,
    )


def _new_replicas(
    caches: Caches, side: Deployment, common: _Common, longest_tokens: int, first_number: int
) -> list[Scheduler]:
    trace, batching, plan, step_tokens = caches.trace, side.batching, side.plan, side.step_tokens
    cost = StepCost.of(side.cost, step_tokens, longest_tokens + 1)
    pool_pages = plan.tiers[0].capacity_blocks + 1  # with vLLM's null block
    most_running = min(
        batching.max_num_seqs, len(trace), most_in_side_pools(caches.hybrid, plan.tiers[0])
    )
    replicas = [
        Scheduler(
            pool=new_pool(caches, plan.tiers[0], most_running),
            **common._asdict(),
            cost=cost,
            number=first_number + index,
            hands_over=side.decode is not None,
            step_tokens=step_tokens,
            reserves_whole_prompt=batching.reserve_full_isl,
            watermark_pages=int(batching.watermark * pool_pages),
            is_prefill_first=batching.prefill_first,
            steps_ahead=int(batching.async_scheduling),
            poll_steps=batching.scheduler_recv_interval - 1,
            waiting=WaitingQueue.of(common.requests, batching, pool_pages),
            running=np.zeros(most_running, np.int32),
            state=new_state(),
        )
        for index in range(side.replicas)
    ]
    for name, tiers in zip(plan.names[1:], caches.tiers[1:], strict=True):
        for tier in tiers:
            tier.link["block_s"] = side.cost.token_load_s(name) * trace.block_tokens
    return replicas
