"""The report of `validate`."""

from kvtune.records.validation import Gain, Validation, Verdict
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.pages.phrases import percent, subject_of, time_of, trace_sentence
from kvtune.reports.pages.server_validation import server_page


def validation_page(result: Validation) -> Page:
    if result.server:
        return server_page(result, result.server)
    settings, gain = result.settings, result.gain
    assert gain is not None
    first, last = settings["first_request"], settings["first_request"] + settings["requests"] - 1
    source = "from counted work" if is_counted(result) else f"timed on {result.device}"
    title = f"Prefill time of requests {first:,} to {last:,}, {source}"
    times = Section(title, [_times(result), _prediction(gain)])
    checks = Section("Checks", [Bullets(result.failed_checks or _passed(result))])
    details = [Section("Tokens hit", [_hits(result)]), Section("", [trace_sentence(result)])]
    subject = subject_of(result, f"planned for {settings['tp']} x {settings['gpu']}")
    if result.failed_checks:
        answer = "Refuted: the replay failed its own checks, so its times mean nothing."
        return Page(answer, [checks], [times, *details], subject)
    if is_counted(result):
        answer = _counted_answer(result, gain)
        return Page(answer, [checks, times], details, subject, stated=["times_are_counted"])
    return Page(_answer(result, gain), [times], [checks, *details], subject)


def is_counted(result: Validation) -> bool:
    """Whether work was counted and priced by the cost model, instead of timed."""
    return bool(result.settings["clock"] == "work")


def _counted_answer(result: Validation, gain: Gain) -> str:
    if result.verdict is Verdict.REFUTED:
        return (
            "Refuted (no GPU was timed): by the cost model's own prices, the plan takes "
            f"{percent(-gain.measured_ratio)} more prefill time than the {result.arms[1].name}."
        )
    return (
        "Inconclusive (no GPU was timed): the hits and pages are right, but the times are the "
        "cost model's own. To confirm the plan, time it on a GPU or use --url."
    )


def _answer(result: Validation, gain: Gain) -> str:
    rival, change = result.arms[1].name, "less" if gain.measured_ratio >= 0 else "more"
    caveat = " (no GPU was timed)" if result.device == "cpu" else ""
    answer = (
        f"{result.verdict.capitalize()}{caveat}: the plan took "
        f"{percent(abs(gain.measured_ratio))} {change} prefill time than the {rival}"
    )
    if gain.low_ratio < gain.high_ratio:
        answer += f" (gain {percent(gain.low_ratio)} to {percent(gain.high_ratio)})"
    if result.verdict is Verdict.INCONCLUSIVE:
        answer += ". More --requests or --repeats may settle it"
    return f"{answer}."


def _prediction(gain: Gain) -> str:
    return (
        f"The predicted gain is {percent(gain.predicted_ratio)} on these requests and "
        f"{percent(gain.predicted_for_trace_ratio)} on the whole trace."
    )


def _times(result: Validation) -> Table:
    measured = "Counted" if is_counted(result) else "Measured"
    rows, priced = [], ("Of that, priced",) * any(arm.priced_time_s for arm in result.arms)
    for arm in result.arms:
        times_s = (arm.predicted_time_s, arm.measured_time_s, *[arm.priced_time_s] * len(priced))
        ttfts_s = (arm.ttft_p50_s, arm.ttft_p90_s, arm.ttft_p99_s)
        rows.append((arm.name, *map(time_of, (*times_s, *ttfts_s))))
    return Table(("", "Predicted", measured, *priced, "TTFT p50", "p90", "p99"), rows)


def _hits(result: Validation) -> Table:
    rows = [
        (
            arm.name,
            tier.tier.upper(),
            tier.policy,
            f"{tier.simulated_hit_tokens:,}",
            f"{tier.measured_hit_tokens:,}",
        )
        for arm in result.arms
        for tier in arm.tiers
    ]
    return Table(("", "Tier", "Policy", "Simulator", "Real pool"), rows, text_columns=3)


def _passed(result: Validation) -> list[str]:
    return [
        "The pool's hits equal the simulator's in every tier, and every page had the right tag.",
        f"Attention is within {result.max_attention_error:.1e} of a dense reference.",
    ]
