"""The report of `recommend`."""

from kvtune.records.choices import Placement
from kvtune.records.recommendation import Recommendation, TierAdvice
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.pages.phrases import percent, trace_sentence
from kvtune.units import format_bytes, format_duration


def recommendation_page(advice: Recommendation) -> Page:
    gpus = f"{advice.settings['tp']} x {advice.settings['gpu']}"
    return Page(
        _answer(advice),
        [
            Section("", [_tiers(advice), *_waits(advice)]),
            Section(f"Simulated on {gpus}", [_comparison(advice)]),
            *(Section(f"Why, in {t.tier.upper()}", [Bullets(t.reasons)]) for t in advice.tiers),
            Section("", [trace_sentence(advice)]),
        ],
    )


def _answer(advice: Recommendation) -> str:
    if advice.recommended == advice.default:
        return (
            "Keep LRU in every tier: no change saves "
            f"{percent(advice.settings['min_gain'])} of prefill time on this trace."
        )
    return (
        f"Use {', '.join(map(_choice, advice.tiers))}: "
        f"{percent(advice.gain_ratio)} less prefill time than the default.{_in_memory(advice)}"
    )


def _in_memory(advice: Recommendation) -> str:
    held_bytes, lru_bytes = advice.headroom.capacity_bytes or 0, advice.lru_equivalent_bytes
    if lru_bytes is None or lru_bytes <= held_bytes:
        return ""
    return (
        f" LRU would need {format_bytes(lru_bytes)}, {lru_bytes / held_bytes - 1:.0%} more "
        "memory, to save as much compute."
    )


def _choice(tier: TierAdvice) -> str:
    exclusive = "exclusive " if tier.placement is Placement.EXCLUSIVE else ""
    return f"{tier.policy} in {exclusive}{tier.tier.upper()}"


def _tiers(advice: Recommendation) -> Table:
    rows = [
        (
            tier.tier.upper(),
            tier.policy,
            tier.placement or "",
            format_bytes(tier.capacity_bytes),
            percent(tier.hit_tokens / (advice.trace.input_tokens or 1)),
            format_bytes(tier.written_bytes),
        )
        for tier in advice.tiers
    ]
    return Table(("Tier", "Policy", "Placement", "Size", "Tokens hit", "Written"), rows, 3)


def _waits(advice: Recommendation) -> list[str]:
    return [
        f"{tier.waited_demotions:,} requests wait for a demotion to {tier.tier.upper()}."
        for tier in advice.tiers
        if tier.placement is Placement.EXCLUSIVE
    ]


def _comparison(advice: Recommendation) -> Table:
    oracle = f"Belady, {format_bytes(advice.headroom.capacity_bytes or 0)}, free loads"
    rows = [("No cache", percent(0), percent(0), format_duration(advice.uncached_prefill_time_s))]
    rows += [
        (
            label,
            percent(result.token_hit_ratio),
            percent(result.compute_saved_ratio),
            format_duration(result.prefill_time_s),
        )
        for label, result in (
            ("Default: write-through LRU", advice.default),
            ("Recommended", advice.recommended),
            (oracle, advice.headroom),
        )
    ]
    return Table(("", "Tokens hit", "Compute saved", "Prefill time"), rows)
