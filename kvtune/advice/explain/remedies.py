"""The one change that would cure each cause."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.knob_options import knob_options
from kvtune.analysis.breaks.faults import Breakage
from kvtune.engines.vllm.hybrid import in_whole_blocks, match_units
from kvtune.errors import InputError
from kvtune.records.choices import EngineName, RouterName
from kvtune.records.explanation import Cause, Eviction
from kvtune.records.media import Medium
from kvtune.sim.deployment import Deployment
from kvtune.traces.prefixes import prefixes_of, traced_to_first_users, tree_of
from kvtune.traces.trace import Trace
from kvtune.units import GIB, parse_size

FIX_PROMPTS = "Keep the prefixes stable"

_RETENTION_TOKENS = 2048


class Cure(NamedTuple):
    cause: Cause
    change: str
    trace: Trace
    deployment: Deployment


def cures(
    causes: Sequence[Cause],
    trace: Trace,
    fleet: FleetSpec,
    now: Deployment,
    breakage: Breakage,
    evictions: Sequence[Eviction],
) -> Iterator[Cure]:
    for cause in causes:
        if cause is Cause.CHANGED_PREFIX:
            yield Cure(cause, FIX_PROMPTS, _repaired(trace, breakage), now)
        elif edit := _edit(cause, fleet, now, trace, evictions):
            with suppress(InputError):  # the engine can't have it
                yield Cure(cause, edit[0], trace, edit[1].deploy(trace).deployment)


def _edit(
    cause: Cause, fleet: FleetSpec, now: Deployment, trace: Trace, evictions: Sequence[Eviction]
) -> tuple[str, FleetSpec] | None:
    match cause:
        case Cause.EVICTED:
            tier = Medium.SSD if Medium.SSD in fleet.sizes else Medium.DRAM
            held_tokens = max(now.plan.capacities_blocks.values()) * trace.block_tokens
            tokens = max(2 * held_tokens, *(each.kept_by_tokens for each in evictions))
            size = f"{math.ceil(tokens * now.cost.replica.bytes_per_token_in(tier) / GIB)}GiB"
            return f"--{tier} {size}", replace(fleet, sizes={**fleet.sizes, tier: parse_size(size)})
        case Cause.OTHER_REPLICA if now.router is not RouterName.DYNAMO_TUNED:
            router = RouterName.DYNAMO_TUNED
            return f"--router {router}", replace(fleet, router=router)
        case Cause.NOT_ADMITTED if fleet.policies:
            return "The engine's default policies", replace(fleet, policies={})
        case Cause.NO_RESUME_POINT if now.hybrid and fleet.engine is EngineName.VLLM:
            tokens = in_whole_blocks(_RETENTION_TOKENS, now.hybrid)
            return _with_knobs(fleet, now, retention_interval=tokens, match_unit=0)
        case Cause.ROUNDING if now.hybrid and fleet.engine is EngineName.VLLM:
            finest = min(match_units(now.hybrid), default=now.hybrid.unit_tokens)
            if finest < now.hybrid.unit_tokens:
                return _with_knobs(fleet, now, match_unit=finest, retention_interval=0)
    return None


def _with_knobs(fleet: FleetSpec, now: Deployment, **knobs: int) -> tuple[str, FleetSpec]:
    """A knob that is turned off is named only if it is on now."""
    before = dict(now.plan.tiers[0].policy.knobs)
    named = {name: tokens for name, tokens in knobs.items() if tokens or before.get(name, 0) != 0}
    return " ".join(knob_options(named)), replace(fleet, knobs={**fleet.knobs, **knobs})


def _repaired(trace: Trace, breakage: Breakage) -> Trace:
    """Each broken prompt shares what it lost with the earlier one, as far as that reaches."""
    (seen, source), earlier = prefixes_of(trace), breakage.breaks.earlier
    blocks = seen + breakage.changed_tokens // trace.block_tokens
    blocks = np.minimum(blocks, np.minimum(trace.prompt_blocks, trace.blocks[earlier]))
    prefixes = traced_to_first_users(
        np.maximum(blocks, seen), np.where(blocks > seen, earlier, source)
    )
    tree, last_run = tree_of(prefixes, trace.blocks)
    return replace(trace, tree=tree, last_run=last_run)
