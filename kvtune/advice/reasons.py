"""Why a tier got its policy, in sentences that quote the trials behind them."""

from collections.abc import Sequence

from kvtune.advice.principles import CROWDING_RATIO, DEPTH_COST_FACTOR
from kvtune.advice.search import Search
from kvtune.advice.unrestricted import OpenSearch
from kvtune.cache.plan import Plan
from kvtune.records.choices import HitRule, Placement
from kvtune.units import format_bytes

_UNITS = {
    "conversation": "whole conversations",
    "node": "whole radix nodes",
    "chunk": "chunks of 4,096 tokens",
}
# What marks a policy, or an engine's setting, as a form of a principle.
_DEMOTES_QUICKLY = ("probation", "s3fifo", "store_threshold", "slru", "selective")
_WEIGHS_COMPUTE = ("forecast", "marconi", "partial-node")
_SSD_FILTER = "forecast:min_return=0.1"


def reasons_for(search: Search, plan: Plan, level: int) -> list[str]:
    """The choice first, then the evidence for each of the study's principles."""
    rivals = [rival for rival in search.rivals(plan, level) if rival != plan]
    filled = search.trials[plan].result.tiers[level].filled
    if not filled and plan.tiers[level].policy == _usual(search, plan, level).tiers[level].policy:
        reasons = ["It never fills, so the trace can't judge what it should evict."]
    elif not rivals:
        reasons = [f"{search.engine.launch(plan).engine} offers no choice here."]
    else:
        reasons = [_choice(search, plan, level, rivals)]
        reasons += [why(search, plan, level, [plan, *rivals]) for why in (_demotion, _depth)]
    if isinstance(search, OpenSearch):
        reasons += [_granularity(search, plan, level)] if filled else []
        reasons += _traffic(search, plan, level)
        reasons += [_placement(search, plan, level)] if level else []
    return reasons


def _usual(search: Search, plan: Plan, level: int) -> Plan:
    """`plan` with the default in one tier, and wherever else the engine then needs it."""
    default = search.default.tiers[search.default.names.index(plan.names[level])]
    if isinstance(search, OpenSearch):
        return plan.changed(level, policy=default.policy)
    usual = (
        other for other in (plan, *search.rivals(plan, level)) if other.tiers[level] == default
    )
    return next(usual, search.engine.default_plan(plan.capacities_blocks))


def _choice(search: Search, plan: Plan, level: int, rivals: list[Plan]) -> str:
    usual = _usual(search, plan, level)
    if plan != usual:
        change = _confirmed(search, plan, usual)
        return f"Against {_name(usual, level)}, {_name(plan, level)} has {change}."
    rival = search.most_promising(plan, rivals)
    return (
        f"{_name(plan, level)} stays. The most promising of {len(rivals)} others, "
        f"{_name(rival, level)}, has {_confirmed(search, rival, plan)}; "
        f"--min-gain is {search.min_gain:.1%}."
    )


def _demotion(search: Search, plan: Plan, level: int, options: list[Plan]) -> str:
    crowding = search.principles.crowding(search.default_written_blocks(plan, level))
    evidence = f"{crowding:.1%} of what LRU writes here is used once"
    best = _best_of(search, plan, level, options, _DEMOTES_QUICKLY)
    if crowding < CROWDING_RATIO:
        return f"Quick demotion has little to do: only {evidence}{best}."
    return f"Quick demotion: {evidence}{best or ', but this engine has none for it'}."


def _depth(search: Search, plan: Plan, level: int, options: list[Plan]) -> str:
    factor, hit_rule = search.principles.depth_cost_factor, search.principles.hit_rule
    evidence = f"a typical prompt's last block costs {factor:.2f}x its first"
    if factor < DEPTH_COST_FACTOR:
        return f"Depth hardly matters: {evidence}."
    best = _best_of(search, plan, level, options, _WEIGHS_COMPUTE)
    holes = "allows holes" if hit_rule is HitRule.ANY else "rules out holes"
    return f"Depth matters: {evidence}. The hit rule {holes}{best or '; no option here weighs it'}."


def _granularity(search: OpenSearch, plan: Plan, level: int) -> str:
    unit, loss = search.granularity(plan, level)
    if unit == "block":
        return "LRU should evict single blocks: even chunks of 4,096 tokens cost it here."
    measure = search.judge.objective.words
    return f"Evicting {_UNITS[unit]} would cost LRU {loss:.1%} of {measure}, with less metadata."


def _traffic(search: OpenSearch, plan: Plan, level: int) -> list[str]:
    policy, trials, effects = plan.tiers[level].policy, search.trials, []
    tuned = {"min_return", "headroom"} & dict(policy.arguments).keys()
    kept = [part for part in policy.text.split(":") if part.partition("=")[0] not in tuned]
    plain = plan.with_policy(level, ":".join(kept))
    if plan.names[level] == "ssd":
        filtered = plan if "min_return" in tuned else plan.with_policy(level, _SSD_FILTER)
        before, after = (trials[p].result.tiers[level].written_bytes for p in (plain, filtered))
        effects.append(
            f"{_name(filtered, level)} writes {format_bytes(after)} instead of "
            f"{format_bytes(before)}, with {_overall(search, filtered, plain)}."
        )
    if "headroom" in tuned:
        before, after = (trials[p].result.tiers[level + 1].waited_demotions for p in (plain, plan))
        effects.append(f"Demoting early cuts requests that wait from {before:,} to {after:,}.")
    return effects


def _placement(search: Search, plan: Plan, level: int) -> str:
    mirrored, exclusive = (plan.changed(level, placement=placement) for placement in Placement)
    change = _confirmed(search, exclusive, mirrored)
    if plan == exclusive:
        return f"Exclusive (holding only what the tier above evicts) has {change}."
    return f"Write-through stays: exclusive has {change}."


def _best_of(
    search: Search, plan: Plan, level: int, options: list[Plan], marks: Sequence[str]
) -> str:
    forms = [
        option
        for option in options
        if any(mark in _name(option, level) for mark in marks)
        and "objective=hits" not in _name(option, level)
    ]
    if not forms:
        return ""
    usual = _usual(search, plan, level)
    best = search.most_promising(usual, forms)
    return f"; {_name(best, level)} has {_overall(search, best, usual)}"


def _name(plan: Plan, level: int) -> str:
    tier = plan.tiers[level]
    return (
        f"exclusive {tier.policy.text}"
        if tier.placement is Placement.EXCLUSIVE
        else tier.policy.text
    )


def _overall(search: Search, plan: Plan, over: Plan) -> str:
    gain, objective = search.judge.whole_gain(plan, over), search.judge.objective
    if abs(gain) < 5e-4:
        return f"the same {objective.words}"
    return f"{abs(gain):.1%} {'better' if gain > 0 else 'worse'} {objective.words}"


def _confirmed(search: Search, plan: Plan, over: Plan) -> str:
    gain = search.judge.gain(plan, over)
    if gain.low_ratio is None or gain.high_ratio is None:
        return f"{_overall(search, plan, over)}, on a trace too short to confirm it"
    interval = f"{gain.low_ratio:+z.1%} to {gain.high_ratio:+z.1%}"
    return f"{_overall(search, plan, over)} (a gain of {interval} on the later part)"
