"""The report of `validate`."""

from kvtune.records.validation import Validation, Verdict
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.pages.phrases import percent, trace_sentence
from kvtune.units import format_count, format_duration


def validation_page(result: Validation) -> Page:
    settings = result.settings
    first, last = settings["first_request"], settings["first_request"] + settings["requests"] - 1
    source = "Counted work, priced" if settings["clock"] == "work" else f"Timed on {result.device}"
    return Page(
        _answer(result),
        [
            Section(f"{source}: requests {first:,} to {last:,}", [_times(result)]),
            Section("Tokens hit", [_hits(result)]),
            Section("Checks", [Bullets(result.failed_checks or _passed(result))]),
            Section("", [trace_sentence(result)]),
        ],
    )


def _answer(result: Validation) -> str:
    if result.failed_checks:
        return "Refuted: the replay failed its own checks, so its times mean nothing."
    gain, rival = result.gain, result.arms[1].name
    change = "less" if gain.measured_ratio >= 0 else "more"
    caveat = " (no GPU was timed)" if _is_untimed(result) else ""
    answer = (
        f"{result.verdict.capitalize()}{caveat}: the plan took "
        f"{percent(abs(gain.measured_ratio))} {change} prefill time than the {rival}"
    )
    if gain.low_ratio < gain.high_ratio:
        answer += f" (gain {percent(gain.low_ratio)} to {percent(gain.high_ratio)})"
    answer += (
        f". The predicted gain is {percent(gain.predicted_ratio)} on this window and "
        f"{percent(gain.predicted_for_trace_ratio)} on the whole trace."
    )
    if result.verdict is Verdict.INCONCLUSIVE:
        answer += " More --requests or --repeats may settle it."
    return answer


def _is_untimed(result: Validation) -> bool:
    return result.device == "cpu" or result.settings["clock"] == "work"


def _times(result: Validation) -> Table:
    measured = "Counted" if result.settings["clock"] == "work" else "Measured"
    rows = []
    for arm in result.arms:
        times_s = (arm.predicted_time_s, arm.measured_time_s)
        ttfts_s = (arm.ttft_p50_s, arm.ttft_p90_s, arm.ttft_p99_s)
        rows.append((arm.name, *map(format_duration, (*times_s, *ttfts_s))))
    return Table(("Arm", "Predicted", measured, "TTFT p50", "p90", "p99"), rows)


def _hits(result: Validation) -> Table:
    rows = [
        (
            arm.name,
            tier.tier.upper(),
            tier.policy,
            format_count(tier.simulated_hit_tokens),
            format_count(tier.measured_hit_tokens),
        )
        for arm in result.arms
        for tier in arm.tiers
    ]
    return Table(("Arm", "Tier", "Policy", "Simulator", "Real pool"), rows, text_columns=3)


def _passed(result: Validation) -> list[str]:
    return [
        "The pool's hits equal the simulator's in every tier, and every page had the right tag.",
        f"Attention is within {result.max_attention_error:.1e} of a dense reference.",
    ]
