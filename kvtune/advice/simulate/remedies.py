"""The single changes that might cure a deployment."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.knob_options import knob_options
from kvtune.engines.registry import ENGINES
from kvtune.errors import InputError
from kvtune.records.choices import RouterName
from kvtune.records.latency import Goal
from kvtune.records.media import Medium
from kvtune.records.simulation import Service
from kvtune.sim.deployment import Deployment
from kvtune.traces.trace import Trace
from kvtune.units import GIB, parse_size

_DRAM_PER_HBM = 4
_MORE_REPLICAS = 1.5
_LEAST_GAIN = 0.05
_ROUTERS = (RouterName.LLM_D_PRECISE, RouterName.DYNAMO_TUNED, RouterName.SGLANG)

_Edit = tuple[str, list[str], FleetSpec]


class Change(NamedTuple):
    name: str
    options: list[str]
    deployment: Deployment


def changes_to(
    fleet: FleetSpec, now: Deployment, trace: Trace, goals: Sequence[Goal]
) -> Iterator[Change]:
    changes = [*_for_reuse(fleet, now, trace), *_of_hardware(fleet, goals)]
    for name, options, changed in changes:
        with suppress(InputError):  # the engine can't have it under a plan's policies
            yield Change(name, options, changed.deploy(trace).deployment)
    if in_fp8 := now.in_fp8():
        options = ["--kv-dtype", "fp8"]
        for name, blocks in in_fp8.plan.capacities_blocks.items():
            if name in fleet.sizes and fleet.sizes[name].unit != "bytes":
                options += [f"--{name}", f"{blocks * trace.block_tokens}tokens"]
        before, after = (dict(each.plan.tiers[0].policy.knobs) for each in (now, in_fp8))
        for name, tokens in before.items():
            if after.get(name, 0) != tokens:
                options += knob_options({name: after.get(name, 0)})
        yield Change("fp8", options, in_fp8)


def shortfall(service: Service, before: Service) -> float:
    """How far it is from its goals if `before` missed any, and else its p90 TTFT."""
    if all(goal.met for goal in before.goals):
        return service.ttft_p90_s
    return max(goal.ratio for goal in service.goals)


def helps(change: Service, before: Service) -> bool:
    """By more than a change of routes would by chance, and not by making the slowest slower."""
    if not all(goal.met for goal in before.goals):
        if all(goal.met for goal in change.goals):
            return True
    elif change.ttft_mean_s > before.ttft_mean_s:
        return False
    return shortfall(change, before) < (1 - _LEAST_GAIN) * shortfall(before, before)


def _for_reuse(fleet: FleetSpec, now: Deployment, trace: Trace) -> Iterator[_Edit]:
    if not trace.origin.has_ids:
        return
    if now.replicas > 1 and now.router is not RouterName.PREFIX:
        for router in (r for r in _ROUTERS if r is not now.router):
            yield "routing", ["--router", router], replace(fleet, router=router)
    if now.admission_limit is None and not now.concurrency:
        yield "admission", ["--admission-limit", "1"], replace(fleet, admission_limit=1.0)
    setting, value = ENGINES[fleet.engine].cache_aware_admission
    if getattr(now.batching, setting) != value:
        sorting = replace(fleet, batching={**fleet.batching, setting: value})
        yield "cache-aware-admission", knob_options({setting: value}), sorting
    size = _more_dram(now, trace.block_tokens)
    larger = replace(fleet, sizes={**fleet.sizes, Medium.DRAM: parse_size(size)})
    yield "dram", ["--dram", size], larger


def _of_hardware(fleet: FleetSpec, goals: Sequence[Goal]) -> Iterator[_Edit]:
    servers, prefill = (
        math.ceil(_MORE_REPLICAS * n) for n in (fleet.servers, fleet.prefill_servers)
    )
    servers = max(servers, prefill + 1)
    options = ["--replicas", str(servers)] + ["--prefill-replicas", str(prefill)] * bool(prefill)
    yield "replicas", options, replace(fleet, servers=servers, prefill_servers=prefill)
    if prefill:
        splits = [fleet.prefill_servers - 1, fleet.prefill_servers + 1]
    else:  # a split spares decoding the stalls of prefill
        splits = [fleet.servers // 2] * any(goal.metric == "tpot" for goal in goals)
    for count in splits:
        if count != fleet.prefill_servers and not (fleet.decode_sharding and not count):
            yield "split", ["--prefill-replicas", str(count)], replace(fleet, prefill_servers=count)


def _more_dram(deployment: Deployment, block_tokens: int) -> str:
    blocks = deployment.plan.capacities_blocks
    wanted = max(_DRAM_PER_HBM * blocks[Medium.HBM], 2 * blocks.get(Medium.DRAM, 0))
    token_bytes = deployment.cost.replica.bytes_per_token_in(Medium.DRAM)
    return f"{math.ceil(wanted * block_tokens * token_bytes / GIB)}GiB"
