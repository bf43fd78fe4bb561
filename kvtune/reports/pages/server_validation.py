"""The report of `validate --url`."""

from kvtune.records.validation import Latencies, ServerRun, Validation
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.pages.phrases import counted, fleet_of, percent, time_of, trace_sentence
from kvtune.units import format_count, format_duration

ARM_TITLES = {
    "plan": "Plan",
    "default": "Engine's default",
    "hbm-only": "HBM alone",
    "half-hbm": "Half the HBM",
    "unlimited": "Unlimited cache",
}
_SHOWN_FAILURES = 3
_SOURCES = {"usage": "each answer's usage", "metrics": "the server's /metrics"}


def server_page(result: Validation, run: ServerRun) -> Page:
    answer = f"{result.verdict.capitalize()}: {run.reason}"
    if not result.model:  # there is no plan to judge
        answer = run.reason[0].upper() + run.reason[1:]
    sections = [Section("", [_figures(result, run)])] if run.answered_requests else []
    details = [Section("", [_evidence(result, run), trace_sentence(result)])]
    if run.failures:
        lines = [f"{each.requests:,} {each.kind}: {each.message}" for each in run.failures]
        brief = [line if len(line) <= 78 else f"{line[:75]}..." for line in lines[:_SHOWN_FAILURES]]
        if rest := run.failures[_SHOWN_FAILURES:]:
            brief.append(", ".join(f"{each.requests:,} {each.kind}" for each in rest))
        sections.append(Section("Failures", [Bullets(brief)]))
        if brief != lines:
            details.insert(0, Section("Failures in full", [Bullets(lines)]))
    return Page(answer, sections, details, _subject(result, run))


def hit_ratios(result: Validation, run: ServerRun) -> dict[str, float | None]:
    """Simulated, by arm."""
    tokens = run.input_tokens
    return {arm.name: arm.simulated_hit_tokens / tokens if tokens else None for arm in result.arms}


def _subject(result: Validation, run: ServerRun) -> str:
    settings = result.settings
    requests = counted(run.planned_requests, "request")
    pace = "one at a time, " * settings["one_at_a_time"]
    return (
        f"{settings['url']} answered {run.answered_requests:,} of {requests}, "
        f"{pace}in {format_duration(run.duration_s)}"
    )


def _figures(result: Validation, run: ServerRun) -> Table:
    def cells(latencies: Latencies | None) -> list[str]:
        names = Latencies.__struct_fields__
        return [time_of(getattr(latencies, name) if latencies else None) for name in names]

    rows = [("Server, measured", percent(run.token_hit_ratio), *cells(run.measured))]
    for name, ratio in hit_ratios(result, run).items():
        times = cells(run.predicted if name == "plan" else None)
        rows.append((f"{ARM_TITLES[name]}, simulated", percent(ratio), *times))
    return Table(("", "Hits", "TTFT p50", "p90", "p99", "TPOT"), rows)


def _evidence(result: Validation, run: ServerRun) -> Bullets:
    lines = [f"The server's model is {result.settings['served_model']}."]
    if result.model:
        lines.append(f"The plan is for {result.model.name} on {fleet_of(result)}.")
    if run.hit_source:
        lines.append(
            f"Hits come from {_SOURCES[run.hit_source]}, and are a share of "
            f"{format_count(run.input_tokens)} input tokens."
        )
    if run.other_input_tokens is None:
        lines.append("No counters at /metrics cover this run, so other traffic would go unseen.")
    else:
        lines.append(f"Other clients sent {run.other_input_tokens:,} input tokens meanwhile.")
    lines.append(
        f"99% of the requests left within {format_duration(run.late_p99_s)} of their time."
    )
    for goal in run.goals:
        lines.append(
            f"The {goal.words} was {time_of(goal.value_s)}; the goal is {time_of(goal.limit_s)}."
        )
    return Bullets(lines)
