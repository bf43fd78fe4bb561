"""Turn a stored plan, which may have been edited, back into a fleet."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines.registry import ENGINES
from kvtune.errors import InputError, KvtuneError, unknown_name
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel, network_rates, stated_utilization
from kvtune.models.description import parse_description
from kvtune.models.gpus import load_gpu
from kvtune.models.model import Model
from kvtune.models.replica import Replica
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement, RouterName
from kvtune.records.common import Settings
from kvtune.records.media import Medium
from kvtune.records.plan import StoredPlan
from kvtune.records.recommendation import PlannedSettings, TierResult
from kvtune.sim.deployment import SHARDING
from kvtune.units import Size, format_bytes

_MOST_BLOCKS = 2**60  # three tiers' sum must fit in an int64


def planned_fleet(report: StoredPlan, model: str | None = None, **changes: Any) -> FleetSpec:
    """The plan's fleet, with `changes` to its `Replica`. Its memory then keeps its bytes."""
    if not report.tiers and report.command == "size":
        raise InputError("--plan: `size` found no fleet that meets its goal, so it has no plan.")
    try:
        stored = msgspec.convert(report.settings, PlannedSettings)
    except msgspec.ValidationError as error:
        raise InputError(f"the plan's settings are broken: {error}. Run recommend again.") from None
    loaded = _reloaded(stored) if model is None else load_model(model)
    planned = _replica_fields(stored)
    replica = Replica(loaded, **(planned | changes))
    is_same_model = _is_planned_model(report, loaded, planned) and (
        model is None or stored.active_weights == loaded.active_weights
    )
    if model is None and not is_same_model:
        raise InputError(
            f"{loaded.name} is no longer the model that the plan was made for: its KV bytes a "
            "token differ. Give that model with --model, or run recommend again."
        )
    plan = plan_of(report.tiers)
    if is_same_model and planned | changes == planned:
        cost = CostModel.from_settings(replica, report.settings)
        tokens = {
            n: blocks * report.trace.block_tokens for n, blocks in plan.capacities_blocks.items()
        }
        sizes = {name: Size(count, "tokens", f"{count}tokens") for name, count in tokens.items()}
        # What a token of a hybrid model's capacity takes depends on the engine.
        for tier in (report.default or report).tiers if loaded.is_hybrid else ():
            if blocks := plan.capacities_blocks.get(tier.tier):
                size_bytes = blocks * tier.capacity_bytes // max(tier.capacity_blocks, 1)
                sizes[tier.tier] = Size(size_bytes, "bytes", format_bytes(size_bytes))
    else:
        cost = _with_planned_rates(replica, stored, report.settings)
        sizes = {
            t.tier: Size(t.capacity_bytes, "bytes", format_bytes(t.capacity_bytes))
            for t in report.tiers
        }
        if any(warning.code == "hbm_estimated" for warning in report.warnings):
            del sizes[Medium.HBM]
    # What was only a default follows the new GPU or trace.
    usual = vars(ENGINES[stored.engine].default_batching(load_gpu(stored.gpu)))
    batching = {key: getattr(stored, key) for key in usual if getattr(stored, key) != usual[key]}
    kind = ENGINES[stored.engine]
    own_page_tokens = kind.page_tokens_needed(plan.names) or kind.page_tokens_for(replica)
    usual_pages = report.trace.block_tokens, own_page_tokens
    prefill_servers = stored.prefill_replicas // stored.attention_dp
    other_ranks = stored.replicas - stored.prefill_replicas
    decode = {key: getattr(stored, f"decode_{key}") or planned[key] for key in SHARDING}
    return FleetSpec(
        cost=cost,
        sizes=sizes,
        policies=plan.by_name,
        batching={key: value for key, value in batching.items() if value is not None},
        engine=stored.engine,
        page_tokens=None if stored.page_tokens in usual_pages else stored.page_tokens,
        servers=prefill_servers - (-other_ranks // decode["attention_dp"]),
        prefill_servers=prefill_servers,
        decode_sharding={key: size for key, size in decode.items() if size != planned[key]},
        arrivals=stored.arrivals,
        router=stored.router or (report.load.router if report.load else RouterName.PREFIX),
    )


def plan_of(tiers: Sequence[TierResult]) -> Plan:
    names, known = tuple(tier.tier for tier in tiers), list(Medium)
    for name in set(names).difference(known):
        raise InputError(f"the plan has an {unknown_name('tier', name, known)}")
    if list(names) != [name for name in known if name in names or name == Medium.HBM]:
        raise InputError(
            f"the plan's tiers are {', '.join(names) or 'missing'}. "
            "List hbm, then dram, ssd and shared if there are any, once each."
        )
    return Plan(names, tuple(map(_tier_spec, tiers)))


def _with_planned_rates(replica: Replica, stored: PlannedSettings, settings: Settings) -> CostModel:
    """What a user stated of GPUs and links carries over. What was measured on others doesn't."""
    planned = CostModel.from_settings(replica, settings)
    front_end_s = planned.stated.get("front_end_s")
    cost = CostModel.for_replica(replica, front_end_s=front_end_s, **network_rates(settings))
    if planned.provenance and not planned.provenance.is_general:
        return cost
    return replace(cost, constants=planned.constants, provenance=planned.provenance).overridden(
        utilization=stated_utilization(settings),
        host_bytes_per_s=stored.dram_load_bytes_per_s / stored.tp,
        ssd_bytes_per_s=stored.ssd_load_bytes_per_s,
    )


def _replica_fields(stored: PlannedSettings) -> dict[str, Any]:
    same_name = ("tp", "kv_dtype", "weight_dtype", "state_dtype", "ep", "attention_dp", "dcp")
    fields = {name: getattr(stored, name) for name in same_name}
    return fields | {"gpu": load_gpu(stored.gpu), "memory_share": stored.gpu_memory_utilization}


def _is_planned_model(report: StoredPlan, model: Model, fields: dict[str, Any]) -> bool:
    try:
        token_bytes = Replica(model, **fields).kv_bytes_per_token
    except InputError:  # it can't be split as the plan's was
        return False
    return bool(report.model and report.model.kv_bytes_per_token == token_bytes)


def _reloaded(stored: PlannedSettings) -> Model:
    source = stored.model_source or stored.model
    try:
        if stored.model_description:
            described = parse_description(stored.model_description, stored.model, source)
            return replace(described, source=source)
        return load_model(source)
    except KvtuneError as error:
        raise type(error)(
            f"the plan's model can't be loaded, so name it with --model: {error}"
        ) from None


def _tier_spec(tier: TierResult) -> TierSpec:
    place = f"the plan's {tier.tier} tier"
    if not 1 <= tier.capacity_blocks <= _MOST_BLOCKS:
        raise InputError(
            f"{place} can't hold {tier.capacity_blocks:,} blocks. "
            "Set capacity_blocks to its real size, at least 1."
        )
    if tier.tier == Medium.HBM and tier.placement is Placement.EXCLUSIVE:
        raise InputError(f"{place} has no tier above it to be exclusive of. Set placement to null.")
    is_shared = tier.tier == Medium.SHARED
    if is_shared and tier.placement is Placement.EXCLUSIVE:
        raise InputError(f"{place} can't be exclusive. Set placement to write-through.")
    try:
        policy = PolicySpec.parse(tier.policy)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    placement = tier.placement or Placement.WRITE_THROUGH
    return TierSpec(policy, tier.capacity_blocks, placement, is_shared)
