"""Find the best plan one change at a time. Every change has to earn its place."""

from collections.abc import Iterator

from kvtune.advice.plans import Plan, Trials
from kvtune.policies.registry import POLICIES
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement

_MOST_ROUNDS = 3


def search(trials: Trials, default: Plan, min_gain: float) -> Plan:
    """Return a plan that no single change improves by `min_gain`, starting from `default`."""
    plan = default
    for _ in range(_MOST_ROUNDS):
        before = plan
        for level in range(len(plan.tiers)):
            for variants in (placement_variants, policy_variants):
                plan = _best(trials, plan, list(variants(trials, plan, level)), default, min_gain)
        if plan == before:
            break
    return plan


def placement_variants(trials: Trials, plan: Plan, level: int) -> Iterator[Plan]:
    if level:
        yield from (plan.changed(level, placement=placement) for placement in Placement)


def policy_variants(trials: Trials, plan: Plan, level: int) -> Iterator[Plan]:
    """A tier that never evicts gives the same result under every policy, so it keeps LRU."""
    filled = trials[plan].result.tiers[level].filled
    names = [name for name, info in POLICIES.items() if not info.is_oracle] if filled else ["lru"]
    yield from (plan.changed(level, policy=PolicySpec.parse(name)) for name in names)


def _best(trials: Trials, plan: Plan, variants: list[Plan], default: Plan, min_gain: float) -> Plan:
    """Return the fastest variant if it clearly beats the one closest to `default`, else that."""
    variants = [plan, *variants]
    trials.run(variants)
    plainest = min(variants, key=lambda variant: _departures(variant, default))
    fastest = min(variants, key=trials.time_s)
    gain = trials.gain(fastest, over=plainest)
    return fastest if gain > 0 and gain >= min_gain else plainest


def _departures(plan: Plan, default: Plan) -> int:
    return sum(
        (tier.policy != usual.policy) + (tier.placement != usual.placement)
        for tier, usual in zip(plan.tiers, default.tiers, strict=True)
    )
