"""What the plan, and the set-up that a run must tell it from, would do with the same requests."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.advice.fleet_spec import Deployed
from kvtune.live.measured import Times
from kvtune.records.choices import ArrivalRule
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.fleet_run import FleetRun
from kvtune.sim.requests import most_tokens
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s

PLAN, UNLIMITED = "plan", "unlimited"


@dataclass(frozen=True)
class Prediction:
    """A row for each request that is compared. `times` lacks those that don't fit in HBM."""

    name: str
    hit_tokens: Int64s
    times: Times | None = None
    load_s: Floats | None = None  # from lower tiers, and to a decode replica

    @classmethod
    def of(cls, name: str, run: FleetRun, is_compared: NDArray[np.bool_]) -> Self:
        rows, served = run.requests[is_compared], run.requests[is_compared & run.was_served]
        times = Times(
            run.ttft_s[is_compared[run.was_served]],
            served.last_token_s - served.first_token_s,
            served.final_tokens - served.input_tokens,
        )
        return cls(name, rows.hit_tokens.astype(np.int64), times, rows.load_s + rows.transfer_s)


def arms_of(deployed: Deployed, trace: Trace, one_at_a_time: bool) -> dict[str, Deployment]:
    """The plan and its rival: the engine's default, or less memory if the plan is the default."""
    # A turn that waited for an answer has that in the time at which it was sent.
    deployment = replace(
        deployed.deployment, arrivals=ArrivalRule.TIMED, concurrency=1 if one_at_a_time else None
    )
    plan = deployment.plan
    name, rival = "default", deployed.engine.default_plan(plan.capacities_blocks)
    if rival == plan and len(plan.tiers) > 1:
        name, rival = "hbm-only", plan.down_to(0)
    elif rival == plan:
        (top,) = plan.tiers
        least = deployment.serving.least_blocks(top, trace, most_tokens(trace))
        blocks = min(max(top.capacity_blocks // 2, least), top.capacity_blocks)
        name, rival = "half-hbm", plan.changed(0, capacity_blocks=blocks)
    return {PLAN: deployment, name: replace(deployment, plan=rival)}


def predict(
    trace: Trace, arms: dict[str, Deployment], is_compared: NDArray[np.bool_]
) -> list[Prediction]:
    """Without a plan, for a cache that never evicts."""
    if not arms:
        return [Prediction(UNLIMITED, prefixes_of(trace).blocks[is_compared] * trace.block_tokens)]
    return [Prediction.of(name, run_fleet(trace, each), is_compared) for name, each in arms.items()]
