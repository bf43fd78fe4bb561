"""The reports on a trace without block ids, which leave out every figure of reuse."""

from collections.abc import Callable

from kvtune.records.analysis import Analysis, Spread
from kvtune.records.common import TraceSummary
from kvtune.records.listings import WrittenTrace
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.pages.phrases import counted, percent
from kvtune.units import format_count, format_duration


def lengths_page(analysis: Analysis) -> Page:
    arrivals, talks = analysis.arrivals, analysis.conversations
    spreads: list[tuple[str, Spread | None, Callable[[float], str]]] = [
        ("Input tokens", analysis.request_input_tokens, format_count),
        ("Output tokens", analysis.request_output_tokens, format_count),
        ("Time between requests", arrivals.gap_s, format_duration),
        ("Turns a conversation", talks.turns if talks else None, format_count),
        ("Time between turns", talks.turn_gap_s if talks else None, format_duration),
    ]
    rows = [
        (label, *map(show, (spread.mean, spread.p50, spread.p90, spread.p99, spread.max)))
        for label, spread, show in spreads
        if spread
    ]
    rate = arrivals.requests_per_s
    facts = [f"{format_count(rate)} requests a second on average."] if rate else []
    facts.append(f"The busiest minute has {counted(arrivals.busiest_minute_requests, 'request')}.")
    if talks:
        facts.append(
            f"{counted(talks.count, 'conversation')}; "
            f"{percent(talks.single_turn_ratio)} have one turn."
        )
    table = Table(("", "Mean", "Median", "p90", "p99", "Max"), rows)
    return Page(
        "Reuse is unknown: this trace gives the lengths of prompts, but not what they share.",
        [
            Section("", [f"Trace: {_totals(analysis.trace)}."]),
            Section("Workload", [table, Bullets(facts)]),
        ],
    )


def written_lengths_page(written: WrittenTrace) -> Page:
    return Page(f"Wrote lengths only to {written.path}: {_totals(written.trace)}.", [])


def _totals(trace: TraceSummary) -> str:
    return (
        f"{counted(trace.requests, 'synthetic request' if trace.synthetic else 'request')} over "
        f"{format_duration(trace.duration_s)}, {format_count(trace.input_tokens)} input and "
        f"{format_count(trace.output_tokens)} output tokens"
    )
