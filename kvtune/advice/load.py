"""What batching and routing do to the traffic that one replica's caches see."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kvtune.advice.simulate.diagnosis import LONG_WAIT_S, long_wait_share, queued_share
from kvtune.analysis.accounting import share
from kvtune.models.cost import CostModel
from kvtune.records.choices import RouterName
from kvtune.records.common import Notice
from kvtune.records.recommendation import Load
from kvtune.sim.deployment import Batching, Deployment, vllm_plan
from kvtune.sim.fleet import FleetRun, fitting, serve
from kvtune.sim.meters import PINNED
from kvtune.sim.paging import in_pages
from kvtune.traces.shaping import select
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s
from kvtune.units import format_duration

_MOST_QUEUED_SHARE = 0.25


class Traffic(NamedTuple):
    """One replica's requests. Request r is still running until `ends_before[r]` starts."""

    trace: Trace
    ends_before: Int64s | None = None
    load: Load | None = None
    warnings: tuple[Notice, ...] = ()


def traffic_of_one_replica(
    trace: Trace,
    cost: CostModel,
    capacities_blocks: Mapping[str, int],
    replicas: int,
    router: RouterName,
) -> Traffic:
    """Serve the trace as vLLM would by default, and take the replica with the median input."""
    paged = in_pages(trace)
    pages = {
        name: max(blocks * trace.block_tokens // paged.block_tokens, 1)
        for name, blocks in capacities_blocks.items()
    }
    fits = fitting(paged, pages["hbm"])
    warnings = [] if fits.all() else [_too_large_notice(int((~fits).sum()))]
    if replicas == 1 and not fits.any():
        return Traffic(trace, warnings=tuple(warnings))
    batching = Batching.default_for(cost.replica.gpu)
    served = serve(paged, Deployment(cost, vllm_plan(pages), batching, replicas, router))

    replica_of = np.where(fits, served.requests.replica, np.arange(len(trace)) % replicas)
    tokens = np.bincount(replica_of, trace.input_tokens)
    by_input = np.flatnonzero(tokens)[np.argsort(tokens[tokens > 0], kind="stable")]
    is_own = replica_of == by_input[len(by_input) // 2]
    own = trace if is_own.all() else select(trace, is_own)
    load = Load(
        replicas=replicas,
        router=router,
        input_share_ratio=share(own.input_tokens.sum(), trace.input_tokens.sum()),
        pinned_hbm_ratio=served.mean_level(PINNED) / pages["hbm"],
        ttft_p90_s=served.ttft_s(0.9),
        overloaded=max(queued_share(served), long_wait_share(served)) > _MOST_QUEUED_SHARE,
    )
    warnings += [_overload_notice(served, load)] if load.overloaded else []
    admitted = np.append(np.flatnonzero(fits[is_own]), len(own))
    ends_before = admitted[served.requests.left_before[is_own]]
    return Traffic(own, ends_before, load, tuple(warnings))


def _too_large_notice(requests: int) -> Notice:
    return Notice(
        "requests_exceed_hbm",
        f"{requests:,} requests don't fit in HBM with their output, so an engine would refuse "
        "them. They are replayed all the same.",
    )


def _overload_notice(served: FleetRun, load: Load) -> Notice:
    fleet = "one replica" if load.replicas == 1 else f"{load.replicas} replicas"
    return Notice(
        "overloaded",
        f"This load is more than {fleet} can serve with default policies: a queue stands for "
        f"{queued_share(served):.0%} of the run, {long_wait_share(served):.0%} of requests wait "
        f"{format_duration(LONG_WAIT_S)} or more, and p90 TTFT is "
        f"{format_duration(load.ttft_p90_s)}. Times here leave out queueing. If the trace is a "
        "fleet's, give its --replicas; `kvtune simulate` ranks remedies.",
    )
