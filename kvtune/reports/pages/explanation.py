"""The report of `explain`."""

from textwrap import wrap

from kvtune.records.choices import BreakKind
from kvtune.records.explanation import Cause, Eviction, ExplainedRemedy, Explanation, Finding
from kvtune.reports.page import MOST_COLUMNS, Bullets, Chart, Page, Section, Table
from kvtune.reports.pages.phrases import (
    counted,
    fleet_of,
    gate_lines,
    percent,
    subject_of,
    trace_sentence,
)
from kvtune.units import format_bytes, format_count, format_duration

CAUSE_WORDS = {
    Cause.NEW: "New",
    Cause.CHANGED_PREFIX: "Changed prefix",
    Cause.EVICTED: "Evicted",
    Cause.NOT_ADMITTED: "Not admitted",
    Cause.OTHER_REPLICA: "On another replica",
    Cause.STILL_COMPUTING: "Still being computed",
    Cause.ROUNDING: "Block rounding",
    Cause.NO_RESUME_POINT: "No resume point",
    Cause.KEPT_APART: "Salt or adapter",
}
_FIXES = {
    BreakKind.VARYING_VALUE: "Move what varies to the end of the prompt.",
    BreakKind.REORDERED: "Send them in one fixed order.",
    BreakKind.SLIDING: "Drop many turns at once, and seldom.",
    BreakKind.REWRITTEN: "Append to the history, and leave what was sent as it is.",
    BreakKind.DROPPED_REASONING: "Send earlier turns back as they were.",
}
_SCREEN_LINES, _CHART_LINES, _CLOSING_LINES = 30, 9, 3
_MOST_CAUSES = 4
_NOTABLE_SHARE = 0.05  # of the tokens that are computed


def explanation_page(report: Explanation) -> Page:
    faults = [each for each in report.findings if each.kind is not BreakKind.NEW_VERSION]
    answer, others = _answer(report, faults)
    subject = subject_of(report, "an unlimited cache" if report.is_unlimited else fleet_of(report))
    table, chart = _causes(report, _MOST_CAUSES), _chart(report)
    room = _SCREEN_LINES - _lines(answer, subject) - len(table.rows) - 4 - _CLOSING_LINES
    room -= _CHART_LINES * bool(chart)
    shown = [
        line for count, line in enumerate(others, 1) if _lines(*others[:count], indent=2) <= room
    ]
    sections = [Section("", [table]), *chart] + [Section("", [Bullets(shown)])] * bool(shown)
    return Page(answer, sections, _details(report, table, shown), subject)


def _answer(report: Explanation, faults: list[Finding]) -> tuple[str, list[str]]:
    """The worst news, and then the rest from the most important down."""
    total, served = report.trace.input_tokens, report.served
    hits = f"{percent(report.hit_tokens / total)} of input tokens hit"
    worst = next(each for each in report.causes if each.cause is not Cause.NEW)
    is_slight = worst.tokens <= _NOTABLE_SHARE * (total - report.hit_tokens)
    fault_lines = [f"{each.message} {_FIXES[each.kind]}" for each in faults[:3]]
    fault_lines += [f"--details has {counted(len(faults) - 3, 'more finding')}."] * (
        len(faults) > 3
    )
    cache_lines = [_eviction(each) for each in report.evictions[:1]]
    if fault_lines and (worst.cause is Cause.CHANGED_PREFIX or is_slight):
        answer = fault_lines.pop(0)
    elif is_slight:
        answer = f"{hits}, and nearly all the rest is new."
    else:
        answer = (
            f"{hits}. The largest loss is "
            f"{percent(worst.tokens / total)}: {CAUSE_WORDS[worst.cause].lower()}."
        )
        answer += f" {cache_lines.pop()}" if worst.cause is Cause.EVICTED else ""
    versions = [each.message for each in report.findings if each not in faults]
    quotes = [_quote(each) for each in faults[:1] if each.text]
    served_lines = [served.message] if served else []
    remedies = list(map(_remedy, report.remedies))
    others = [*quotes, *served_lines, *fault_lines[:1], *remedies, *fault_lines[1:], *cache_lines]
    return answer, gate_lines(report.gates) + others + versions[:1]


def _lines(*texts: str, indent: int = 0) -> int:
    return sum(len(wrap(text, MOST_COLUMNS - indent, break_on_hyphens=False)) for text in texts)


def _causes(report: Explanation, most: int) -> Table:
    total = report.trace.input_tokens

    def row(name: str, tokens: int, time_s: float | None) -> dict[str, str]:
        cells = {"Input": name, "Tokens": format_count(tokens), "Share": percent(tokens / total)}
        time = "" if time_s is None else format_duration(time_s)
        return cells | ({"Prefill time": time} if report.model else {})

    hits = [each for each in report.tiers if each.hit_tokens] or report.tiers[:1]
    names = ["Hit"] if report.is_unlimited else [f"Hit in {each.tier.upper()}" for each in hits]
    rows = [row(name, each.hit_tokens, None) for name, each in zip(names, hits, strict=True)]
    causes = [each for each in report.causes if each.tokens]
    rest = causes[most:] if len(causes) > most + 1 else []
    for each in causes[: len(causes) - len(rest)]:
        rows.append(row(CAUSE_WORDS[each.cause], each.tokens, each.prefill_time_s))
    if rest:
        time_s = sum(each.prefill_time_s or 0 for each in rest)
        rows.append(row("Other causes", sum(each.tokens for each in rest), time_s))
    return Table.of(rows)


def _chart(report: Explanation) -> list[Section]:
    windows = report.timeline
    if len(windows) < 2:
        return []
    times_s = [*(each.start_s for each in windows), report.trace.duration_s]
    ratios = [each.hit_tokens / each.input_tokens for each in (*windows, windows[-1])]
    chart = Chart(times_s, ratios, format_duration, "{:.0%}".format)
    return [Section("Hit ratio over time", [chart])]


def _eviction(eviction: Eviction) -> str:
    before_s = eviction.evicted_before_s
    before = "" if before_s is None else f" {format_duration(before_s)} before their return"
    idle, size = format_duration(eviction.idle_s), format_bytes(eviction.kept_by_bytes)
    return (
        f"The evicted blocks were typically idle for {idle}, and left {eviction.tier.upper()}"
        f"{before}. {size} a replica would keep 90% of them."
    )


def _remedy(remedy: ExplainedRemedy) -> str:
    effects = [f"{percent(remedy.token_hit_ratio)} hits"]
    if remedy.saved_prefill_time_s:
        effects.append(f"{format_duration(remedy.saved_prefill_time_s)} less prefill")
    if remedy.ttft_p90_s:
        effects.append(f"p90 TTFT {format_duration(remedy.ttft_p90_s)}")
    return f"{remedy.change}: {', '.join(effects)}."


def _quote(finding: Finding) -> str:
    earlier, later = finding.text or ("", "")
    first, second = finding.earlier_request, finding.example_request
    return f"Request {first:,} has {earlier!r}, and {second:,} has {later!r}."


def _details(report: Explanation, shown_causes: Table, shown_lines: list[str]) -> list[Section]:
    """All that the first screen had no room for."""
    findings = [
        f"{each.message} Compare requests {each.earlier_request:,} and {each.example_request:,}."
        + (f" {_quote(each)}" if each.text else "")
        for each in report.findings
    ] + [f"{report.more_findings:,} smaller ones are left out."] * bool(report.more_findings)
    cache = [*map(_eviction, report.evictions), *map(_remedy, report.remedies)]
    cache += [f"p90 TTFT is now {format_duration(report.ttft_p90_s)}."] if report.ttft_p90_s else []
    cache += [report.served.message] if report.served else []
    cache = [line for line in cache if line not in shown_lines]
    causes = _causes(report, len(Cause))
    sections = [Section("Every cause", [causes])] * (causes != shown_causes)
    sections += [Section("Findings", [Bullets(findings)])] * bool(findings)
    sections += [Section("The cache", [Bullets(cache)])] * bool(cache)
    sections += [Section("By tenant", [_tenants(report)])] if report.tenants else []
    return [*sections, Section("", [trace_sentence(report)])]


def _tenants(report: Explanation) -> Table:
    rows = []
    for each in report.tenants:
        losses = {cause: n for cause, n in each.cause_tokens.items() if cause is not Cause.NEW}
        worst, total = max(losses, key=losses.__getitem__, default=None), each.input_tokens or 1
        rows.append(
            {
                "Tenant": "(others)" if each.tenant is None else each.tenant,
                "Largest loss": CAUSE_WORDS[worst] if worst else "-",
                "Its share": percent(losses[worst] / total if worst else None),
                "Hits": percent(each.hit_tokens / total),
                "Tokens": format_count(each.input_tokens),
            }
        )
    return Table.of(rows, text_columns=2)
