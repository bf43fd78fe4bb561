"""A plan's tiers in bytes and by name, and the caveats that engines share."""

from collections.abc import Iterable, Mapping
from typing import Any

from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines.engine import Engine
from kvtune.policies.spec import PolicySpec, parameters_of
from kvtune.records.choices import Placement
from kvtune.records.common import Notice
from kvtune.records.media import Medium


def plan_of(capacities_blocks: Mapping[str, int], policies: Mapping[Medium, str]) -> Plan:
    tiers = (
        TierSpec(PolicySpec.parse(policies[Medium(name)]), blocks, is_shared=name == Medium.SHARED)
        for name, blocks in capacities_blocks.items()
    )
    return Plan(tuple(capacities_blocks), tuple(tiers))


def policy_settings(policy: PolicySpec) -> dict[str, Any]:
    """Every parameter of a policy, whether it was given or not."""
    defaults = {key: parameter.default for key, parameter in parameters_of(policy.info).items()}
    return defaults | dict(policy.arguments)


def accepted_others(engine: Engine, plan: Plan, candidates: Iterable[Plan]) -> list[Plan]:
    """Keep the candidates that differ from `plan` and that `engine` can run, each once."""
    others = (other for other in dict.fromkeys(candidates) if other != plan)
    return [other for other in others if engine.refusal(other) is None]


def with_each_knob(plan: Plan, choices: Iterable[Mapping[str, Any]]) -> list[Plan]:
    return [plan.changed(0, policy=plan.tiers[0].policy.with_knobs(knobs)) for knobs in choices]


def rank_bytes(engine: Engine, tier: TierSpec) -> int:
    """What one rank's share of a tier takes."""
    tokens = tier.capacity_blocks * engine.block_tokens
    return tokens * engine.replica.capacity_bytes_per_token // engine.replica.tp


def pooled_bytes(engine: Engine, tier: TierSpec, name: str) -> int:
    """What a tier takes for all ranks together."""
    return rank_bytes(engine, tier) * engine.replica.tp // engine.replica.copies_saved_in(name)


def policy_refusal(who: str, plan: Plan, allowed: Mapping[Medium, Iterable[str]]) -> str | None:
    for name, tier in plan.by_name.items():
        if tier.policy.info.name not in allowed[Medium(name)]:
            choices = ", ".join(allowed[Medium(name)])
            return f"{who} can't run {tier.policy.text} in {name.upper()}, only {choices}."
    return None


def placement_refusal(who: str, plan: Plan, names: Iterable[str]) -> str | None:
    """Refuse an exclusive placement of any of the tiers `names`."""
    for name, tier in plan.by_name.items():
        if name in names and tier.placement is Placement.EXCLUSIVE:
            return f"{who} writes through to {name.upper()}, so that tier can't be exclusive."
    return None


def single_copy_notices(engine: Engine, who: str, names: Iterable[str]) -> list[Notice]:
    replica = engine.replica
    single = [name for name in names if replica.copies_saved_in(name) > 1]
    if not single:
        return []
    message = (
        f"{who} keeps one copy of {replica.model.name}'s latent KV in "
        f"{' and '.join(single).upper()} for all {replica.tp} ranks, so a token takes "
        f"1/{replica.copies_saved_in(single[0])} of its HBM bytes there. "
        "Ranks on several nodes need a copy on each."
    )
    return [Notice("latent_kept_once", message)]
