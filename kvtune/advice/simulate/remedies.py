"""The single changes that might cure a deployment."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kvtune.cache.plan import Plan
from kvtune.records.choices import RouterName
from kvtune.sim.deployment import Deployment, vllm_plan
from kvtune.traces.trace import Trace
from kvtune.units import GIB

_DRAM_PER_HBM = 4
_MORE_REPLICAS = 1.5


class Change(NamedTuple):
    name: str
    options: list[str]
    deployment: Deployment


def changes_to(deployment: Deployment, trace: Trace) -> Iterator[Change]:
    """Those that only help reuse are left out where the trace can't show any."""
    if trace.origin.has_ids:
        if deployment.replicas > 1 and deployment.router is not RouterName.PREFIX:
            routed = deployment.with_router(RouterName.PREFIX)
            yield Change("routing", ["--router", "prefix"], routed)
        if deployment.admission_limit is None:
            limited = replace(deployment, admission_limit=1.0)
            yield Change("admission", ["--admission-limit", "1"], limited)
        yield _more_dram(deployment, trace.block_tokens)
    if deployment.cost.replica.kv_dtype == "bf16":
        yield Change("fp8", ["--kv-dtype", "fp8"], _in_fp8(deployment))
    replicas = math.ceil(_MORE_REPLICAS * deployment.replicas)
    yield Change("replicas", ["--replicas", str(replicas)], replace(deployment, replicas=replicas))


def _more_dram(deployment: Deployment, page_tokens: int) -> Change:
    plan = deployment.plan
    page_bytes = page_tokens * deployment.cost.replica.bytes_per_token_in("dram")
    wanted = max(_DRAM_PER_HBM * deployment.hbm_pages, 2 * plan.capacities_blocks.get("dram", 0))
    size_gib = math.ceil(wanted * page_bytes / GIB)
    pages = size_gib * GIB // page_bytes
    if "dram" in plan.names:
        plan = plan.changed(1, capacity_blocks=pages)
    else:
        (dram,) = vllm_plan({"dram": pages}).tiers
        plan = Plan(("hbm", "dram", *plan.names[1:]), (plan.tiers[0], dram, *plan.tiers[1:]))
    return Change("dram", ["--dram", f"{size_gib}GiB"], replace(deployment, plan=plan))


def _in_fp8(deployment: Deployment) -> Deployment:
    cost, plan = deployment.cost, deployment.plan
    for level, tier in enumerate(plan.tiers):
        plan = plan.changed(level, capacity_blocks=2 * tier.capacity_blocks)
    cost = replace(cost, replica=replace(cost.replica, kv_dtype="fp8"))
    return replace(deployment, cost=cost, plan=plan)
