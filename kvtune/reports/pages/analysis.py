"""The report of `analyze`."""

from collections.abc import Callable
from functools import partial

from kvtune.records.analysis import Analysis, Spread, WorkingSet
from kvtune.records.common import CacheResult
from kvtune.reports.page import Bullets, Chart, Page, Section, Table
from kvtune.reports.pages.phrases import (
    capacity_of,
    counted,
    percent,
    size_of,
    subject_of,
    trace_sentence,
)
from kvtune.units import format_count, format_duration

_USUAL_WINDOW_S = 60


def analysis_page(analysis: Analysis) -> Page:
    subject, workload = subject_of(analysis), _workload(analysis)
    trace = Section("", [trace_sentence(analysis)])
    if (ceiling := analysis.unlimited) is None:
        answer = (
            "Reuse is unknown: this trace gives the lengths of prompts, but not what they share."
        )
        return Page(answer, [workload], [trace], subject)
    details = [*_working_set(analysis), workload, trace]
    if not ceiling.hit_blocks:
        answer = "No prompt repeats a full block of an earlier one, so no cache would help."
        if "kv_groups" in analysis.settings:
            answer = (
                "Under vLLM's defaults, no prompt can resume from an earlier one in this model."
            )
        return Page(answer, [], details, subject)
    chart = Section("Input tokens hit, by the size of an LRU cache", [_curve(analysis, ceiling)])
    sections = [Section("", [_sizes(analysis, ceiling), _pace(analysis)])]
    # Sizes that were asked for take the chart's place on the screen.
    (details if asked_results(analysis) else sections).insert(0, chart)
    return Page(_answer(analysis, ceiling), sections, details, subject)


def _answer(analysis: Analysis, ceiling: CacheResult) -> str:
    need, saved = analysis.capacity_needed[0], ceiling.compute_saved_ratio
    compute = "" if saved is None else f", saving {percent(saved)} of prefill compute"
    at_most = "Under vLLM's defaults, at most" if "kv_groups" in analysis.settings else "At most"
    return (
        f"{at_most} {percent(ceiling.token_hit_ratio)} of input tokens can be reused{compute}. "
        f"An LRU cache of {capacity_of(need.for_hits, analysis)} gets "
        f"{need.ceiling_ratio:.0%} of those hits."
    )


def asked_results(analysis: Analysis) -> list[CacheResult]:
    asked_blocks = analysis.settings["capacities_blocks"]
    return [result for result in analysis.lru_curve if result.capacity_blocks in asked_blocks]


def _curve(analysis: Analysis, ceiling: CacheResult) -> Chart:
    curve = [each for each in analysis.lru_curve if each.capacity_blocks <= ceiling.capacity_blocks]
    blocks, ratios = zip(*((r.capacity_blocks, r.token_hit_ratio) for r in curve), strict=True)
    return Chart(blocks, ratios, partial(size_of, document=analysis), percent, log_x=True)


def _sizes(analysis: Analysis, ceiling: CacheResult) -> Table:
    marks = [("as asked", result) for result in asked_results(analysis)]
    marks += [(f"{n.ceiling_ratio:.0%} of hits", n.for_hits) for n in analysis.capacity_needed]
    marks.append(("everything", ceiling))
    rows = [
        {
            "Sized for": label,
            "LRU cache": capacity_of(result, analysis),
            "Blocks": f"{result.capacity_blocks:,}",
            "Tokens hit": percent(result.token_hit_ratio),
        }
        | ({"Compute saved": percent(result.compute_saved_ratio)} if analysis.model else {})
        for label, result in sorted(marks, key=lambda mark: mark[1].capacity_blocks)
    ]
    return Table.of(rows)


def _pace(analysis: Analysis) -> str:
    usual = _usual_working_set(analysis)
    pace = (
        f"In the busiest {format_duration(usual.window_s)}, requests use "
        f"{size_of(usual.peak_blocks, analysis)} of KV."
    )
    if reuse := analysis.reuse_time_s:
        pace += (
            f" Half of all reuse comes within {format_duration(reuse.p50)} of the last use, "
            f"and 90% within {format_duration(reuse.p90)}."
        )
    return pace


def _usual_working_set(analysis: Analysis) -> WorkingSet:
    return min(analysis.working_set, key=lambda each: abs(each.window_s - _USUAL_WINDOW_S))


def _working_set(analysis: Analysis) -> list[Section]:
    size, usual = partial(size_of, document=analysis), _usual_working_set(analysis)
    rows = [
        (format_duration(each.window_s), size(each.mean_blocks), size(each.peak_blocks))
        for each in analysis.working_set
    ]
    table = Table(("Window", "Mean", "Peak"), rows)
    sections = [Section("Working set: the KV used within a window", [table])]
    if usual.over_time[1:]:
        times_s, peaks = zip(*((s.time_s, s.peak_blocks) for s in usual.over_time), strict=True)
        title = f"Working set over time, for a window of {format_duration(usual.window_s)}"
        sections.append(Section(title, [Chart(times_s, peaks, format_duration, size)]))
    return sections


def _workload(analysis: Analysis) -> Section:
    spreads: list[tuple[str, Spread | None, Callable[[float], str]]] = [
        ("Input tokens", analysis.request_input_tokens, format_count),
        ("Output tokens", analysis.request_output_tokens, format_count),
        ("Time between requests", analysis.arrivals.gap_s, format_duration),
        ("Time until reuse", analysis.reuse_time_s, format_duration),
    ]
    if conversations := analysis.conversations:
        footprint = partial(size_of, document=analysis, unit="")
        spreads += [
            ("Turns a conversation", conversations.turns, format_count),
            ("Time between turns", conversations.turn_gap_s, format_duration),
            (
                f"{'KV' if analysis.model else 'Tokens'} a conversation",
                conversations.footprint_blocks,
                footprint,
            ),
        ]
    rows = [
        (label, *map(show, (spread.mean, spread.p50, spread.p90, spread.p99, spread.max)))
        for label, spread, show in spreads
        if spread
    ]
    table = Table(("", "Mean", "Median", "p90", "p99", "Max"), rows)
    return Section("Workload", [table, Bullets(_workload_facts(analysis))])


def _workload_facts(analysis: Analysis) -> list[str]:
    rate, busiest = analysis.arrivals.requests_per_s, analysis.arrivals.busiest_minute_requests
    facts = [f"{format_count(rate)} requests a second on average."] if rate else []
    facts.append(f"The busiest minute has {counted(busiest, 'request')}.")
    if (once_ratio := analysis.blocks_used_once_ratio) is not None:
        facts.append(f"{percent(once_ratio)} of distinct blocks are used only once.")
    if conversations := analysis.conversations:
        source = "inferred from shared prefixes" if conversations.inferred else "named in the file"
        facts.append(
            f"{counted(conversations.count, 'conversation')}, {source}; "
            f"{percent(conversations.single_turn_ratio)} have one turn."
        )
        if (top_ratio := conversations.top_tenth_footprint_ratio) is not None:
            facts[-1] += f" The largest tenth holds {percent(top_ratio)} of the blocks."
    return facts
