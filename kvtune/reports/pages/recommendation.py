"""The report of `recommend`."""

import math

from kvtune.policies.registry import POLICIES
from kvtune.records.choices import Objective, Placement
from kvtune.records.media import Medium
from kvtune.records.recommendation import Gain, PlanResult, Recommendation, TierResult
from kvtune.reports.page import Bullets, Page, Part, Section, Table
from kvtune.reports.pages.launches import launch_details, launch_parts
from kvtune.reports.pages.phrases import fleet_of, gate_lines, percent, subject_of, trace_sentence
from kvtune.reports.pages.sizing import addition_verdict, net_worth, sizing_sections, target_line
from kvtune.units import format_bytes, format_duration

_BETTER = {
    Objective.PREFILL_TIME: "less prefill time",
    Objective.TAIL_TTFT: "lower p99 TTFT",
    Objective.HIT_RATIO: "more hits",
}
_IN_VERDICTS = (
    "overloaded",
    "never_fills",
    "tier_too_slow",
    "prefix_under_a_chunk",
    "mirror_too_small",
)


def recommendation_page(advice: Recommendation) -> Page:
    launch, target = advice.launch, advice.sizing.target
    sections = [Section("", [_comparison(advice)]), Section("", [_verdicts(advice)])]
    if checks := gate_lines(advice.gates) + ([target_line(target)] if target else []):
        sections.append(Section("", [Bullets(checks)]))
    details = [Section("Tiers, per replica", [_tiers(advice), *_load(advice)])]
    if commands := launch_parts(advice):
        sections.append(Section("", commands))
    details += launch_details(advice)
    if advice.recommended != advice.default:
        details.append(Section("Gain over the default", _gains(advice)))
    details += [Section(f"Why, in {t.tier.upper()}", [Bullets(t.reasons)]) for t in advice.tiers]
    details += [Section("Bounds, from replay", [_bounds(advice)]), *sizing_sections(advice.sizing)]
    return Page(
        " ".join(filter(None, [_failed_gates(advice), _overload(advice), _choice(advice)])),
        sections,
        [*details, Section("", [trace_sentence(advice)])],
        subject_of(advice, fleet_of(advice), *([launch.engine] if launch else [])),
        _IN_VERDICTS,
    )


def plans_of(advice: Recommendation) -> dict[str, PlanResult]:
    plans = {
        "Default": advice.default,
        "Running": advice.running,
        "Recommended": advice.recommended,
    }
    return {name: plan for name, plan in plans.items() if plan}


def _failed_gates(advice: Recommendation) -> str:
    failed = sum(not gate.passed for gate in advice.gates)
    return f"{failed} of {len(advice.gates)} gates failed." if failed else ""


def _overload(advice: Recommendation) -> str:
    load, savings = advice.load, advice.sizing.savings
    if not (load and load.overloaded):
        return ""
    needed = math.ceil(savings.busy_replicas * load.replicas) if savings else 0
    text = f"Overloaded: requests queue, and p90 TTFT is {format_duration(load.ttft_p90_s)}."
    return text + f" Prefill alone needs {needed:,} replicas." * (needed > load.replicas)


def _choice(advice: Recommendation) -> str:
    objective = Objective(advice.settings["objective"])
    if advice.recommended == advice.running:
        return f"Keep what you run: nothing found has better {objective.words}."
    if advice.recommended == advice.default:
        verb = "Go back to" if advice.running else "Keep"
        kept = "the default policies" if advice.launch else "LRU in every tier"
        least = f"{100 * advice.settings['min_gain']:g}%"
        return f"{verb} {kept}: no other setting reliably gives {least} {_BETTER[objective]}."
    usual = {tier.tier: _setting(tier) for tier in advice.default.tiers}
    changes = [_setting(tier) for tier in advice.tiers if _setting(tier) != usual[tier.tier]]
    skipped = [tier.tier.upper() for tier in advice.skipped_tiers]
    steps = (("use", changes), ("skip", skipped))
    text = ", and ".join(f"{verb} {' and '.join(names)}" for verb, names in steps if names)
    gain = next(gain.ratio for gain in advice.gains if gain.objective == objective)
    effect = f"{percent(gain)} {_BETTER[objective]}" if gain > 0 else "it doesn't help"
    return f"{text[0].upper()}{text[1:]}: {effect}."


def _setting(tier: TierResult) -> str:
    name, *assignments = tier.policy.split(":")
    info, asides = POLICIES[name.lower()], ["exclusive"] * (tier.placement is Placement.EXCLUSIVE)
    for key, _, value in (assignment.partition("=") for assignment in assignments):
        asides.append(dict(info.phrases).get(key, f"{key}={{}}").format(value))
    text = f"{info.title or name} for {tier.tier.upper()}"
    return f"{text} ({', '.join(asides)})" if asides else text


def _comparison(advice: Recommendation) -> Table:
    is_fleet = advice.settings["replicas"] > 1
    return Table.of(
        [
            {
                "Simulated" if advice.load else "Replayed": label,
                "Hits": percent(plan.token_hit_ratio),
                "TTFT p50": format_duration(plan.ttft_p50_s),
                "p90": format_duration(plan.ttft_p90_s),
                "p99": format_duration(plan.ttft_p99_s),
                "Prefill/replica" if is_fleet else "Prefill time": format_duration(
                    plan.prefill_time_s
                ),
            }
            | ({} if plan.cost_per_day is None else {"Cost a day": f"{plan.cost_per_day:,.2f}"})
            for label, plan in plans_of(advice).items()
            if label == "Recommended" or plan != advice.recommended
        ]
    )


def _verdicts(advice: Recommendation) -> Table:
    savings = advice.sizing.savings
    nets = {tier.tier: net_worth(tier) for tier in savings.tiers} if savings else {}
    rows = {
        tier.tier: (
            format_bytes(tier.capacity_bytes),
            tier.policy,
            tier.verdict + nets.get(tier.tier, ""),
        )
        for tier in advice.tiers
    }
    rows |= {tier.tier: ("skip", "", tier.verdict) for tier in advice.skipped_tiers}
    for addition in advice.sizing.additions:
        rows[addition.tier] = ("none", "", addition_verdict(addition, advice.sizing.goals))
    return Table((), [(name.upper(), *rows[name]) for name in Medium if name in rows])


def _tiers(advice: Recommendation) -> Table:
    rows = [
        {
            "Tier": tier.tier.upper(),
            "Placement": tier.placement or "",
            "Tokens hit": percent(advice.recommended.hit_ratio_of(tier)),
            "Written": format_bytes(tier.written_bytes),
            "Loading": format_duration(tier.load_time_s),
            "Waits for demotion": f"{tier.waited_demotions:,}",
        }
        for tier in advice.tiers
    ]
    return Table.of(rows, text_columns=2)


def _load(advice: Recommendation) -> list[str]:
    if (load := advice.load) is None:
        return []
    routing = f" The router is {load.router}." if load.replicas > 1 else ""
    return [f"Running requests pin {percent(load.pinned_hbm_ratio)} of HBM on average.{routing}"]


def _bounds(advice: Recommendation) -> Bullets:
    oracle, lru_bytes = advice.headroom, advice.lru_equivalent_bytes
    held_bytes, words = oracle.capacity_bytes or 0, Objective(advice.settings["objective"]).words
    points = ", the default resume points" * ("hybrid_block_tokens" in advice.settings)
    items = [
        f"With no cache, prefill takes {format_duration(advice.uncached_prefill_time_s)}.",
        f"Belady's oracle, with {format_bytes(held_bytes)} a replica{points} and free loads, "
        f"hits {percent(oracle.token_hit_ratio)} and takes "
        f"{format_duration(oracle.prefill_time_s)}.",
    ]
    if lru_bytes and lru_bytes >= 1.01 * held_bytes:
        items.append(f"LRU would need {format_bytes(lru_bytes)} to save as much as the plan.")
    if (further := advice.unrestricted_gain_ratio or 0) >= 5e-4:
        items.append(f"--engine any would gain at least {percent(further)} more in {words}.")
    return Bullets(items)


def _gains(advice: Recommendation) -> list[Part]:
    rows = [
        (g.objective.words, f"{g.ratio:+z.1%}", f"{g.later_ratio:+z.1%}", _interval(g))
        for g in advice.gains
    ]
    return [
        Table(("", "Whole trace", "Later part", "95% interval"), rows),
        "These are relative changes, not points, and plus is better. The search saw only "
        f"{advice.settings['tuning_requests']:,} requests.",
    ]


def _interval(gain: Gain) -> str:
    if gain.low_ratio is None or gain.high_ratio is None:
        return "unknown"
    return f"{gain.low_ratio:+z.1%} to {gain.high_ratio:+z.1%}"
