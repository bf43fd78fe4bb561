"""Why a tier got its policy, in sentences that quote the trials behind them."""

from collections.abc import Sequence

from kvtune.advice.confidence import Judge
from kvtune.advice.open_search import OpenSearch
from kvtune.advice.principles import CROWDING_RATIO, DEPTH_COST_FACTOR
from kvtune.advice.search import Search, most_promising
from kvtune.cache.plan import Plan
from kvtune.records.choices import Placement
from kvtune.records.media import Medium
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
    """The choice first, as it was judged. Then what replays say of the study's principles."""
    rivals, filled = search.rivals(plan, level), search.trials[plan].result.tiers[level].filled
    if not filled and not search.is_changed(plan, level):
        reasons = ["It never fills, so the trace can't judge what it should evict."]
    elif not rivals:
        reasons = [f"{search.engine.title} offers no choice here."]
    else:
        reasons = [_choice(search, plan, level, len(rivals))]
        reasons += [why(search, plan, level, [plan, *rivals]) for why in (_demotion, _depth)]
    if isinstance(search, OpenSearch):
        reasons += [_granularity(search, plan, level)] if filled else []
        reasons += _traffic(search, plan, level)
        reasons += [_placement(search, plan, level)] if level else []
    return reasons


def usual_plan(search: Search, plan: Plan, level: int) -> Plan:
    """`plan` with the default policy in one tier, and wherever else the engine then needs it."""
    default = search.default.by_name[plan.names[level]].policy
    changed = plan.changed(level, policy=default)
    options = (changed, *search.engine.variants(plan, level))
    usual = (
        o for o in options if o.tiers[level].policy == default and not search.engine.refusal(o)
    )
    return next(usual, search.engine.default_plan(plan.capacities_blocks))


def _choice(search: Search, plan: Plan, level: int, rivals: int) -> str:
    judge, name = search.judge, _name(plan, level)
    if (usual := usual_plan(search, plan, level)) != plan:
        return f"Against {_name(usual, level)}, {name} has {_confirmed(judge, plan, usual)}."
    rival = most_promising(judge, plan, search.finalists(plan, level))
    which = f"The most promising of {rivals} others" if rivals > 1 else "The only other choice"
    return (
        f"{name} stays. {which}, {_name(rival, level)}, has "
        f"{_confirmed(judge, rival, plan)}; --min-gain is {search.min_gain:.1%}."
    )


def _demotion(search: Search, plan: Plan, level: int, options: list[Plan]) -> str:
    crowding = search.crowding(plan.names[level])
    evidence = f"{crowding:.0%} of what LRU writes here is used once"
    best = _best_of(search, plan, level, options, _DEMOTES_QUICKLY)
    if crowding < CROWDING_RATIO:
        return f"Quick demotion has little to do: only {evidence}{best}."
    return f"Quick demotion: {evidence}{best or ', but this engine has none for it'}."


def _depth(search: Search, plan: Plan, level: int, options: list[Plan]) -> str:
    factor = search.principles.depth_cost_factor
    evidence = f"a typical prompt's last block costs {factor:.2f}x its first"
    if factor < DEPTH_COST_FACTOR:
        return f"Depth hardly matters: {evidence}."
    return f"Depth matters: {evidence}{_best_of(search, plan, level, options, _WEIGHS_COMPUTE)}."


def _granularity(search: OpenSearch, plan: Plan, level: int) -> str:
    unit, loss = search.granularity(plan, level)
    if unit == "block":
        return "LRU should evict single blocks: even chunks of 4,096 tokens cost it here."
    measure = search.judge.objective.words
    return f"In replay, evicting {_UNITS[unit]} costs LRU only {loss:.1%} of {measure}."


def _traffic(search: OpenSearch, plan: Plan, level: int) -> list[str]:
    policy, trials, effects = plan.tiers[level].policy, search.screen.trials, []
    tuned = {"min_return", "headroom"} & dict(policy.arguments).keys()
    kept = [part for part in policy.text.split(":") if part.partition("=")[0] not in tuned]
    plain = plan.with_policy(level, ":".join(kept))
    if plan.names[level] == Medium.SSD:
        filtered = plan if "min_return" in tuned else plan.with_policy(level, _SSD_FILTER)
        before, after = (trials[p].result.tiers[level].written_bytes for p in (plain, filtered))
        effects.append(
            f"In replay, {_name(filtered, level)} writes {format_bytes(after)} instead of "
            f"{format_bytes(before)}, with {_overall(search.screen, filtered, plain)}."
        )
    if "headroom" in tuned:
        before, after = (trials[p].result.tiers[level + 1].waited_demotions for p in (plain, plan))
        effects.append(f"In replay, demoting early cuts waits from {before:,} to {after:,}.")
    return effects


def _placement(search: Search, plan: Plan, level: int) -> str:
    mirrored, exclusive = (plan.changed(level, placement=placement) for placement in Placement)
    was_judged = {mirrored, exclusive} <= search.trials.done.keys()
    change = _confirmed(search.judge if was_judged else search.screen, exclusive, mirrored)
    change += "" if was_judged else " in replay"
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
    usual = usual_plan(search, plan, level)
    best = most_promising(search.screen, usual, forms)
    was_judged = {best, usual} <= search.trials.done.keys()
    judge, where = (search.judge, "") if was_judged else (search.screen, "in replay, ")
    text = f"; {where}{_name(best, level)} has {_overall(judge, best, usual)}"
    if usual != plan != best and judge.whole_gain(best, plan) > 0:  # so say why it wasn't chosen
        text += f" against the default. Against the choice, it has {_confirmed(judge, best, plan)}"
    return text


def _name(plan: Plan, level: int) -> str:
    tier = plan.tiers[level]
    return "exclusive " * (tier.placement is Placement.EXCLUSIVE) + tier.policy.text


def _overall(judge: Judge, plan: Plan, over: Plan) -> str:
    gain, words = judge.whole_gain(plan, over), judge.objective.words
    if abs(gain) < 5e-4:
        return f"the same {words}"
    return f"{abs(gain):.1%} {'better' if gain > 0 else 'worse'} {words}"


def _confirmed(judge: Judge, plan: Plan, over: Plan) -> str:
    gain = judge.gain(plan, over)
    if gain.low_ratio is None or gain.high_ratio is None:
        return f"{_overall(judge, plan, over)}, on a trace too short to confirm it"
    interval = f"{gain.low_ratio:+z.1%} to {gain.high_ratio:+z.1%}"
    return f"{_overall(judge, plan, over)} (a gain of {interval} on the later part)"
