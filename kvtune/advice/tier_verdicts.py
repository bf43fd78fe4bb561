"""One verdict on each tier: whether to have it at all, and in a sentence why it is set so."""

from kvtune.advice.principles import CROWDING_RATIO
from kvtune.advice.reasons import usual_plan
from kvtune.advice.search import Search
from kvtune.cache.plan import Plan
from kvtune.records.choices import Placement
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.records.recommendation import SkippedTier
from kvtune.traces.prefixes import prefixes_of
from kvtune.units import GB, format_duration

_ONLY_COPIES = "No larger than what lies above it, so it mostly holds copies. Make it larger."


def drop_useless_tiers(search: Search, plan: Plan) -> tuple[Plan, list[SkippedTier]]:
    """The plan without the tiers that can't be hit, or that only slow it down."""
    skipped = []
    for level in range(len(plan.tiers) - 1, 0, -1):
        name, shorter = plan.names[level], plan.without(level)
        if search.engine.refusal(shorter):
            continue
        if why := _under_a_chunk(search, name):
            skipped.append(SkippedTier(name, "prefix_under_a_chunk", why))
        elif (
            _is_slow(search, plan, level)
            and search.judge.whole_gain(shorter, over=plan) >= 0
            and not search.trials.answers_sooner(plan, shorter, search.min_gain)
        ):
            skipped.append(SkippedTier(name, "tier_too_slow", _too_slow(search, plan, level)))
        else:
            continue
        plan = shorter
    return plan, skipped[::-1]


def verdict_on(search: Search, plan: Plan, level: int) -> str:
    name, trials, words = plan.names[level], search.trials, search.judge.objective.words
    if (usual := usual_plan(search, plan, level)) != plan:
        gain = f"Improves {words} by {search.judge.whole_gain(plan, usual):.1%}"
        if usual.tiers[level].policy.knobs != plan.tiers[level].policy.knobs:
            return f"{gain} over the default."
        if (crowding := search.crowding(name)) >= CROWDING_RATIO:
            return f"{crowding:.0%} of what LRU stores here is never used again."
        return f"{gain} over LRU."
    if plan.tiers[level].placement is Placement.EXCLUSIVE:
        return "Holds what the tier above evicts, not a copy of it."
    if why := _under_a_chunk(search, name):
        return why
    if _only_mirrors(search, plan, level):
        return _ONLY_COPIES
    shorter = plan.without(level)
    if _is_slow(search, plan, level) and trials.answers_sooner(plan, shorter, search.min_gain):
        ttft = format_duration(trials[shorter].result.ttft_p90_s)
        return f"Slow, but frees the GPUs: p90 TTFT is {ttft} without it."
    if not trials[plan].result.tiers[level].filled:
        return "Never fills, so this trace can't judge it."
    if not search.rivals(plan, level):
        return "The engine has no other policy here."
    return f"No other policy reliably improves {words} by {100 * search.min_gain:g}%."


def tier_warnings(search: Search, plan: Plan) -> list[Notice]:
    trials, warnings = search.trials, []
    filled_by_default = {tier.tier for tier in trials[search.default].result.tiers if tier.filled}
    for level, tier in enumerate(trials[plan].result.tiers):
        name = tier.tier.upper()
        if why := _under_a_chunk(search, tier.tier):
            warnings.append(Notice("prefix_under_a_chunk", f"{name}: {why}"))
        elif not tier.filled and tier.tier not in filled_by_default:
            message = f"{name} never fills: the trace is too short to judge its policy or size."
            warnings.append(Notice("never_fills", message))
        if _only_mirrors(search, plan, level):
            warnings.append(Notice("mirror_too_small", f"{name}: {_ONLY_COPIES}"))
    return warnings


def _only_mirrors(search: Search, plan: Plan, level: int) -> bool:
    """Even a small shared tier lets one replica hit what another has computed."""
    tier, above = plan.tiers[level], plan.down_to(level - 1)
    if tier.is_shared and search.trials.base.replicas > 1:
        return False
    mirrors = tier.placement is Placement.WRITE_THROUGH
    return mirrors and tier.capacity_blocks <= above.joint_capacity_blocks


def _under_a_chunk(search: Search, name: str) -> str | None:
    """Say so if prompts share too little for the engine ever to hit in this tier."""
    default, trace = search.default, search.principles.accounting.trace
    chunk_tokens = default.by_name[name].policy.info.rules.chunk_tokens
    tier = search.trials[default].result.tiers[default.names.index(name)]
    if tier.hit_tokens or chunk_tokens <= trace.block_tokens:
        return None
    shared_tokens = int(prefixes_of(trace).blocks.max()) * trace.block_tokens
    if shared_tokens >= chunk_tokens or (not shared_tokens and tier.written_bytes):
        return None
    return (
        f"Prompts share at most {shared_tokens:,} tokens, which don't fill a chunk of "
        f"{chunk_tokens:,}."
    )


def _is_slow(search: Search, plan: Plan, level: int) -> bool:
    """Loading from the tier takes longer than the computing that it saves."""
    shorter = plan.without(level)
    can_go = level > 0 and not search.engine.refusal(shorter)
    return can_go and search.screen.trials.gain(shorter, over=plan) > 0


def _too_slow(search: Search, plan: Plan, level: int) -> str:
    trials, name = search.trials, plan.names[level]
    bytes_per_s = trials.base.cost.links[name].bytes_per_s
    text = f"Loading at {bytes_per_s / GB:.3g} GB/s is slower than recomputing."
    load_s = trials[plan].result.tiers[level].load_time_s
    saved_s = trials.time_s(plan.without(level)) - (trials.time_s(plan) - load_s)
    if name != Medium.SSD or saved_s <= 0:
        return text
    return f"{text} It would pay from about {bytes_per_s * load_s / saved_s / GB:.3g} GB/s."
