"""Turn a stored recommendation, which may have been edited, back into plans and a cost model."""

from collections.abc import Sequence

import msgspec

from kvtune.advice.load import traffic_of_one_replica
from kvtune.cache.plan import TIER_ORDER, Plan, TierSpec
from kvtune.errors import InputError, KvtuneError, unknown_name
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.model import Model
from kvtune.models.replica import Replica
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement
from kvtune.records.recommendation import PlanResult, Recommendation, TierResult
from kvtune.traces.trace import Trace

_MOST_BLOCKS = 2**60  # three tiers' sum must fit in an int64


class _ReplicaSettings(msgspec.Struct):
    model: str
    gpu: str
    tp: int
    kv_dtype: str
    model_source: str | None = None


def plan_of(result: PlanResult) -> Plan:
    return _plan(result.tiers)


def recommended_plan(report: Recommendation) -> Plan:
    """Read the top-level `tiers`, which is where a user would edit a policy."""
    return _plan(report.tiers)


def planned_traffic(trace: Trace, report: Recommendation, cost: CostModel) -> Trace:
    """The part of a fleet's trace that the report is about."""
    load = report.load
    if load is None or load.replicas <= 1:
        return trace
    capacities = plan_of(report.default).capacities_blocks
    return traffic_of_one_replica(trace, cost, capacities, load.replicas, load.router).trace


def cost_model_of(report: Recommendation, model: str | None = None) -> CostModel:
    """Rebuild the report's cost model. `model` stands in for a source that has moved."""
    try:
        stored = msgspec.convert(report.settings, _ReplicaSettings)
    except msgspec.ValidationError as error:
        raise InputError(f"the plan's settings are broken: {error}. Run recommend again.") from None
    if report.model is None:
        raise InputError("the plan names no model. Run recommend again.")
    loaded = _reloaded(stored.model_source or stored.model) if model is None else load_model(model)
    replica = Replica(loaded, load_gpu(stored.gpu), stored.tp, stored.kv_dtype)
    if replica.kv_bytes_per_token != report.model.kv_bytes_per_token:
        raise InputError(
            f"{loaded.name} takes {replica.kv_bytes_per_token:,} KV bytes a token, but the plan "
            f"was made for {report.model.name}, at {report.model.kv_bytes_per_token:,}. "
            "Give that model with --model, or run recommend again."
        )
    return CostModel.from_settings(replica, report.settings)


def _reloaded(source: str) -> Model:
    try:
        return load_model(source)
    except KvtuneError as error:
        raise type(error)(
            f"the plan's model can't be loaded, so name it with --model: {error}"
        ) from None


def _plan(tiers: Sequence[TierResult]) -> Plan:
    names = tuple(tier.tier for tier in tiers)
    for name in names:
        if name not in TIER_ORDER:
            raise InputError(f"the plan has an {unknown_name('tier', name, TIER_ORDER)}")
    if names != tuple(name for name in TIER_ORDER if name in names or name == "hbm"):
        raise InputError(
            f"the plan's tiers are {', '.join(names) or 'missing'}. "
            "List hbm, then dram and ssd if there are any, once each."
        )
    return Plan(names, tuple(map(_tier_spec, tiers)))


def _tier_spec(tier: TierResult) -> TierSpec:
    place = f"the plan's {tier.tier} tier"
    if not 1 <= tier.capacity_blocks <= _MOST_BLOCKS:
        raise InputError(
            f"{place} can't hold {tier.capacity_blocks:,} blocks. "
            "Set capacity_blocks to its real size, at least 1."
        )
    if tier.tier == "hbm" and tier.placement is Placement.EXCLUSIVE:
        raise InputError(f"{place} has no tier above it to be exclusive of. Set placement to null.")
    try:
        policy = PolicySpec.parse(tier.policy)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return TierSpec(policy, tier.capacity_blocks, tier.placement or Placement.WRITE_THROUGH)
