"""The report of `analyze`."""

from collections.abc import Callable
from functools import partial

from kvtune.records.analysis import Analysis, ConversationStats, Spread
from kvtune.records.common import CacheResult
from kvtune.reports.page import Bullets, Chart, Page, Part, Section, Table
from kvtune.reports.pages.lengths_only import lengths_page
from kvtune.reports.pages.phrases import counted, percent, size_of, trace_sentence
from kvtune.units import format_count, format_duration

_CHARTED_WINDOW_S = 60


def analysis_page(analysis: Analysis) -> Page:
    ceiling, talks = analysis.unlimited, analysis.conversations
    if ceiling is None or talks is None:
        return lengths_page(analysis)
    sections = [_reuse_curve(analysis, ceiling)] if ceiling.hit_blocks else []
    sections += [_working_set(analysis), _shape(analysis, talks)]
    return Page(_answer(analysis, ceiling), [Section("", [trace_sentence(analysis)]), *sections])


def _answer(analysis: Analysis, ceiling: CacheResult) -> str:
    need = analysis.capacity_needed[0]
    if not ceiling.hit_blocks:
        return "No prompt repeats a full block of an earlier one, so no cache would help."
    saved = ceiling.compute_saved_ratio
    compute = "" if saved is None else f", saving {percent(saved)} of prefill compute"
    return (
        f"At most {percent(ceiling.token_hit_ratio)} of input tokens can be reused{compute}. "
        f"LRU gets {need.ceiling_ratio:.0%} of those hits with "
        f"{size_of(need.for_hits.capacity_blocks, analysis)}."
    )


def _reuse_curve(analysis: Analysis, ceiling: CacheResult) -> Section:
    curve = analysis.lru_curve
    asked = analysis.settings["capacities_blocks"]
    marks = [("as asked", result) for result in curve if result.capacity_blocks in asked]
    marks += [(f"{n.ceiling_ratio:.0%} of hits", n.for_hits) for n in analysis.capacity_needed]
    marks.append(("everything", ceiling))
    marks.sort(key=lambda mark: mark[1].capacity_blocks)
    header = ("Sized for", "Capacity", "Blocks", "Tokens hit", "Compute saved")
    charted = [each for each in curve if each.capacity_blocks <= ceiling.capacity_blocks]
    chart = Chart(
        [result.capacity_blocks for result in charted],
        [result.token_hit_ratio for result in charted],
        partial(size_of, document=analysis),
        percent,
        log_x=True,
    )
    table = Table(header, [(label, *_cells(result, analysis)) for label, result in marks])
    return Section("Input tokens hit by LRU, by capacity", [chart, "", table])


def _cells(result: CacheResult, analysis: Analysis) -> tuple[str, ...]:
    blocks = result.capacity_blocks
    ratios = (result.token_hit_ratio, result.compute_saved_ratio)
    return size_of(blocks, analysis), f"{blocks:,}", *map(percent, ratios)


def _working_set(analysis: Analysis) -> Section:
    size = partial(size_of, document=analysis)
    charted = min(analysis.working_set, key=lambda each: abs(each.window_s - _CHARTED_WINDOW_S))
    times_s = [sample.time_s for sample in charted.over_time]
    peaks = [sample.peak_blocks for sample in charted.over_time]
    rows = [
        (format_duration(each.window_s), size(each.mean_blocks), size(each.peak_blocks))
        for each in analysis.working_set
    ]
    parts: list[Part] = [Chart(times_s, peaks, format_duration, size), ""] if peaks[1:] else []
    return Section(
        f"Working set, charted for a window of {format_duration(charted.window_s)}",
        [*parts, Table(("Window", "Mean", "Peak"), rows)],
    )


def _shape(analysis: Analysis, talks: ConversationStats) -> Section:
    spreads: list[tuple[str, Spread | None, Callable[[float], str]]] = [
        ("Input tokens", analysis.request_input_tokens, format_count),
        ("Output tokens", analysis.request_output_tokens, format_count),
        ("Time until a block's reuse", analysis.reuse_time_s, format_duration),
        ("Turns a conversation", talks.turns, format_count),
        ("Time between turns", talks.turn_gap_s, format_duration),
        ("Conversation footprint", talks.footprint_blocks, partial(size_of, document=analysis)),
    ]
    rows = [
        (label, *map(show, (spread.p50, spread.p90, spread.p99)))
        for label, spread, show in spreads
        if spread
    ]
    source = "inferred from shared prefixes" if talks.inferred else "named in the file"
    facts = [
        f"{percent(analysis.blocks_used_once_ratio)} of distinct blocks are used only once.",
        f"{counted(talks.count, 'conversation')}, {source}; "
        f"{percent(talks.single_turn_ratio)} have one turn. "
        f"The largest tenth holds {percent(talks.top_tenth_footprint_ratio)} of the blocks.",
    ]
    return Section("Workload", [Table(("", "Median", "p90", "p99"), rows), Bullets(facts)])
