"""The single changes that might cure a deployment."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.errors import InputError
from kvtune.records.choices import RouterName
from kvtune.records.media import Medium
from kvtune.sim.deployment import Deployment
from kvtune.traces.trace import Trace
from kvtune.units import GIB, parse_size

_DRAM_PER_HBM = 4
_MORE_REPLICAS = 1.5


class Change(NamedTuple):
    name: str
    options: list[str]
    deployment: Deployment


def changes_to(fleet: FleetSpec, trace: Trace) -> Iterator[Change]:
    """Those that only help reuse are left out where the trace can't show any."""
    now = fleet.deploy(trace).deployment
    if trace.origin.has_ids:
        if now.replicas > 1 and now.router is not RouterName.PREFIX:
            yield Change("routing", ["--router", "prefix"], replace(now, router=RouterName.PREFIX))
        if now.admission_limit is None and not now.concurrency:
            yield Change("admission", ["--admission-limit", "1"], replace(now, admission_limit=1.0))
        size = _more_dram(now, trace.block_tokens)
        larger = replace(fleet, sizes={**fleet.sizes, Medium.DRAM: parse_size(size)})
        with suppress(InputError):  # the engine can't add it under a plan's policies
            yield Change("dram", ["--dram", size], larger.deploy(trace).deployment)
    if in_fp8 := now.in_fp8():
        options = ["--kv-dtype", "fp8"]
        for name, blocks in in_fp8.plan.capacities_blocks.items():
            if name in fleet.sizes and fleet.sizes[name].unit != "bytes":
                options += [f"--{name}", f"{blocks * trace.block_tokens}tokens"]
        yield Change("fp8", options, in_fp8)
    ranks = now.cost.replica.attention_dp
    servers = math.ceil(_MORE_REPLICAS * now.replicas / ranks)
    yield Change("replicas", ["--replicas", str(servers)], replace(now, replicas=servers * ranks))


def _more_dram(deployment: Deployment, block_tokens: int) -> str:
    blocks = deployment.plan.capacities_blocks
    wanted = max(_DRAM_PER_HBM * blocks[Medium.HBM], 2 * blocks.get(Medium.DRAM, 0))
    token_bytes = deployment.cost.replica.bytes_per_token_in(Medium.DRAM)
    return f"{math.ceil(wanted * block_tokens * token_bytes / GIB)}GiB"
