"""The sections of `recommend` on sizes and money."""

from kvtune.records.sizing import (
    KNEE_SHARE,
    Addition,
    Fp8Gain,
    ReplayedSize,
    Savings,
    Sizing,
    SizingGoals,
    SsdWear,
    Target,
    TierKnee,
    Worth,
)
from kvtune.reports.page import Bullets, Part, Section, Table
from kvtune.reports.pages.phrases import percent
from kvtune.units import format_bytes, format_duration

_USUAL_DRIVE_WRITES_PER_DAY = 3


def sizing_sections(sizing: Sizing) -> list[Section]:
    return [Section("Sizes per replica, simulated", _sizes(sizing)), _day(sizing)]


def addition_verdict(addition: Addition, goals: SizingGoals) -> str:
    if addition.refusal:
        return "The engine can't add it to these tiers."
    if addition.size is None:
        return {
            "too_slow": "Loading from it would be slower than recomputing.",
            "little_to_gain": f"It would save under {100 * goals.min_gain:g}% of prefill time.",
            "too_dear": "It would cost more than the GPU time that it saves.",
        }[addition.verdict]
    effect = f"save {percent(addition.gain_ratio)} of prefill time"
    if (addition.gain_ratio or 0) < goals.min_gain:
        effect = f"bring the default's p90 TTFT to {format_duration(addition.size.ttft_p90_s)}"
    size = format_bytes(addition.size.capacity_bytes)
    wear = addition.ssd_wear
    if wear and wear.drive_writes_per_day > _USUAL_DRIVE_WRITES_PER_DAY:
        effect += f", at {_amount(wear.drive_writes_per_day)} drive writes a day"
        effect += f" (few drives are rated above {_USUAL_DRIVE_WRITES_PER_DAY})"
    return f"Adding {size} would {effect}.{net_worth(addition.worth)}"


def net_worth(worth: Worth | None) -> str:
    net = worth.net_money_per_day if worth else None
    return "" if net is None else f" Net {net:+,.2f} a day a replica."


def _sizes(sizing: Sizing) -> list[Part]:
    header = ("Tier", "Size", "Knee", "Tokens hit there", "Prefill time there")
    findings = [_addition(each, each.size) for each in sizing.additions if each.size]
    findings += [each.refusal for each in sizing.additions if each.refusal]
    findings += [_fp8(sizing.fp8)] if sizing.fp8 else []
    parts: list[Part] = [
        Table(header, [_knee_row(tier) for tier in sizing.knees]),
        f"At its knee a tier saves {KNEE_SHARE:.0%} of the time that it could at any size, with "
        "the engine's default policies and no tier below it.",
    ]
    if findings:
        parts.append(Bullets(findings))
    sizes = [tier.knee for tier in sizing.knees] + [addition.size for addition in sizing.additions]
    if any(size and size.trace_limited for size in sizes):
        parts.append(
            "* Over a quarter of the trace goes by before this is full. A longer trace may call "
            "for more."
        )
    return parts


def _marked(size: ReplayedSize) -> str:
    return format_bytes(size.capacity_bytes) + ("*" if size.trace_limited else "")


def _knee_row(tier: TierKnee) -> tuple[str, ...]:
    given, knee = (tier.tier.upper(), format_bytes(tier.given_bytes)), tier.knee
    if knee is None:
        return (*given, "no size helps", "-", "-")
    time = format_duration(knee.prefill_time_s)
    return (*given, _marked(knee), percent(knee.token_hit_ratio), time)


def _addition(addition: Addition, size: ReplayedSize) -> str:
    text = f"Adding {_marked(size)} of {addition.tier.upper()} hits {percent(size.token_hit_ratio)}"
    if addition.gpu_hours_saved_per_day is not None:
        text += f" and saves {_amount(addition.gpu_hours_saved_per_day)} GPU-hours a day"
    half_bytes = addition.estimated_half_gain_bytes
    if half_bytes and half_bytes < size.capacity_bytes:
        text += f"; about {format_bytes(half_bytes)} saves half of that"
    if addition.worth:
        text += f". It {_worth(addition.worth)}"
    if addition.ssd_wear:
        text += f". It takes {_wear(addition.ssd_wear)}"
    return f"{text}."


def target_line(target: Target) -> str:
    goal, size = f"A hit ratio of {target.token_hit_ratio * 100:g}%", target.size
    if size is None or target.tier is None:
        return f"{goal} is out of reach: an unlimited cache hits {target.ceiling_hit_ratio:.2%}."
    memory = f"{format_bytes(size.capacity_bytes)} of {target.tier.upper()}"
    plan = f"The recommended plan {'reaches it' if target.met_by_plan else 'falls short'}."
    if not target.reached:
        return (
            f"{goal} wasn't reached with the default policies: {memory}, the most tried, hits "
            f"{size.token_hit_ratio:.2%}, and the ceiling is {target.ceiling_hit_ratio:.2%}. {plan}"
        )
    exactly = f"--{target.tier} {size.capacity_blocks}blocks"
    return f"{goal} takes {memory} ({exactly}) with the default policies. {plan}"


def _fp8(fp8: Fp8Gain) -> str:
    change = f"{abs(fp8.gain_ratio):.1%} {'less' if fp8.gain_ratio >= 0 else 'more'}"
    return (
        f"An fp8 KV cache holds {fp8.capacity_factor:.2g}x the tokens: the recommended plan would "
        f"hit {percent(fp8.token_hit_ratio)} and take {change} prefill time. Its effect on answer "
        "quality isn't measured here."
    )


def _day(sizing: Sizing) -> Section:
    if (savings := sizing.savings) is None:
        return Section("", ["The trace has no duration, so there are no figures per day."])
    findings = [
        f"Against {baseline}, the recommended plan saves {_amount(gpu_hours)} GPU-hours"
        + ("." if money is None else f", worth {money:,.2f}.")
        for baseline, gpu_hours, money in _baselines(savings)
    ]
    findings += [f"{tier.tier.upper()} {_worth(tier)}." for tier in savings.tiers]
    if sizing.ssd_wear:
        findings.append(f"The SSD takes {_wear(sizing.ssd_wear)}.")
    if savings.busy_replicas > 1:
        findings.append(
            f"Its prefill alone would keep {savings.busy_replicas:,.1f} replicas busy. "
            "Before buying, split the traffic with more --replicas."
        )
    title = f"A replica's day, scaled from {format_duration(sizing.duration_s)} of trace"
    return Section(title, [Bullets(findings)])


def _baselines(savings: Savings) -> list[tuple[str, float, float | None]]:
    baselines = [
        ("no cache", savings.gpu_hours_per_day_vs_no_cache, savings.money_per_day_vs_no_cache),
        ("the default", savings.gpu_hours_per_day_vs_default, savings.money_per_day_vs_default),
    ]
    return baselines if savings.gpu_hours_per_day_vs_default else baselines[:1]


def _worth(worth: Worth) -> str:
    saved = f"saves GPU time worth {worth.saved_money_per_day:,.2f} a day"
    if worth.net_money_per_day is None:
        return f"{saved}, before its own cost"
    return f"{saved} and costs {worth.cost_money_per_day:,.2f}: net {worth.net_money_per_day:+,.2f}"


def _wear(wear: SsdWear) -> str:
    text = (
        f"{format_bytes(wear.written_bytes_per_day)} of writes a day, or "
        f"{_amount(wear.drive_writes_per_day)} drive writes a day at that size"
    )
    if wear.drive_writes_per_day > _USUAL_DRIVE_WRITES_PER_DAY:
        text += f"; few drives are rated above {_USUAL_DRIVE_WRITES_PER_DAY}, and wear isn't priced"
    if wear.bandwidth_factor > 1:
        text += f". It couldn't keep up: that is {wear.bandwidth_factor:,.1f}x its bandwidth"
    return text


def _amount(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"
