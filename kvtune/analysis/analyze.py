"""`analyze`: how much of a trace can be reused, and how much memory that takes."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from kvtune.analysis import shape
from kvtune.analysis.accounting import Accounting, share
from kvtune.analysis.arrivals import arrivals_of
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.caveats import base_settings, base_warnings, model_summary
from kvtune.analysis.conversations import find_conversations
from kvtune.analysis.lru_curve import Curve, LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.analysis.working_set import working_set_blocks
from kvtune.errors import InputError
from kvtune.native.structs import Table
from kvtune.records.analysis import (
    Analysis,
    CapacityNeed,
    ConversationStats,
    WorkingSet,
    WorkingSetSample,
)
from kvtune.traces.lengths_only import lengths_only_warnings
from kvtune.traces.options import no_effect_notice
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.units import Size

_DEFAULT_WINDOWS_S = (1.0, 10.0, 60.0, 600.0, 3600.0, 86_400.0)
_CEILING_SHARES = (0.9, 0.95, 0.99)
_CURVE_POINTS = 48
_REPLAYED_CURVE_POINTS = 24
_TIME_SLICES = 100


def analyze(
    accounting: Accounting,
    capacities: Sequence[Size] = (),
    windows_s: Sequence[float] = (),
    curve: Curve | None = None,
    lineage: Lineage | None = None,
) -> Analysis:
    """A hybrid model needs a `curve` that pays for its resume points."""
    trace = accounting.trace
    if any(window_s <= 0 for window_s in windows_s):
        raise InputError("--window must be longer than zero. Write it like 60s.")
    if not trace.origin.has_ids:
        asked = {"--capacity": capacities, "--window": windows_s}
        return _lengths_only(accounting, [flag for flag, values in asked.items() if values])
    windows_s = windows_s or _default_windows_s(trace.arrival_s[-1])
    asked_blocks = [accounting.blocks_in(size) for size in capacities]
    lineage = lineage or Lineage.of(trace)
    reuses = lineage.reuses
    conversations = (
        find_conversations(trace, reuses) if _names_conversations(trace) else lineage.threads
    )
    points = _REPLAYED_CURVE_POINTS if curve else _CURVE_POINTS
    curve = curve or LruCurve(accounting, reuses)
    plotted = curve.at_each(sorted({*asked_blocks, *_plotted(curve.unlimited_blocks, points)}))
    settings = {"capacities_blocks": asked_blocks, "windows_s": list(windows_s)}
    return Analysis(
        command="analyze",
        settings=base_settings(accounting) | settings,
        warnings=base_warnings(accounting),
        trace=trace.summary(),
        model=model_summary(accounting),
        unlimited=curve.at(curve.unlimited_blocks),
        capacity_needed=[_capacity_need(accounting, curve, part) for part in _CEILING_SHARES],
        lru_curve=plotted,
        working_set=[_working_set(curve, reuses, window_s) for window_s in windows_s],
        reuse_time_s=shape.reuse_time_s(trace, reuses),
        blocks_used_once_ratio=share(shape.one_off_blocks(trace).sum(), trace.unique_blocks),
        request_input_tokens=shape.spread_of(trace.input_tokens),
        request_output_tokens=shape.spread_of(trace.output_tokens),
        arrivals=arrivals_of(trace),
        conversations=shape.conversation_stats(trace, reuses, conversations),
    )


def _lengths_only(accounting: Accounting, idle_flags: list[str]) -> Analysis:
    trace = accounting.trace
    warnings = lengths_only_warnings(base_warnings(accounting))
    warnings += map(no_effect_notice, idle_flags)
    return Analysis(
        command="analyze",
        settings=base_settings(accounting) | {"capacities_blocks": [], "windows_s": []},
        warnings=warnings,
        trace=trace.summary(),
        model=model_summary(accounting),
        unlimited=None,
        capacity_needed=[],
        lru_curve=[],
        working_set=[],
        reuse_time_s=None,
        blocks_used_once_ratio=None,
        request_input_tokens=shape.spread_of(trace.input_tokens),
        request_output_tokens=shape.spread_of(trace.output_tokens),
        arrivals=arrivals_of(trace),
        conversations=_turn_stats(trace),
    )


def _names_conversations(trace: Trace) -> bool:
    return trace.conversation is not None and bool((trace.conversation != UNKNOWN).any())


def _turn_stats(trace: Trace) -> ConversationStats | None:
    """Turns and their gaps need no ids, if the file names conversations. Footprints do."""
    if not _names_conversations(trace):
        return None
    reuses = find_reuses(trace)
    stats = shape.conversation_stats(trace, reuses, find_conversations(trace, reuses))
    return replace(stats, footprint_blocks=None, top_tenth_footprint_ratio=None)


def _default_windows_s(duration_s: float) -> list[float]:
    shortest, *others = _DEFAULT_WINDOWS_S
    return [shortest, *(window_s for window_s in others if window_s < duration_s)]


def _plotted(unlimited_blocks: int, points: int) -> list[int]:
    largest = max(unlimited_blocks, 1)
    return [round(blocks) for blocks in np.geomspace(max(largest / 1000, 1), largest, points)]


def _capacity_need(accounting: Accounting, curve: Curve, part: float) -> CapacityNeed:
    for_hits, for_compute = (
        curve.capacity_for(measure, part * measure(curve.saturation_blocks)) or 0
        for measure in (curve.hit_blocks, curve.saved_cost)
    )
    return CapacityNeed(
        ceiling_ratio=part,
        for_hits=curve.at(for_hits),
        for_compute=curve.at(for_compute) if accounting.replica else None,
    )


def _working_set(curve: Curve, reuses: Table, window_s: float) -> WorkingSet:
    accounting, arrival_s = curve.accounting, curve.accounting.trace.arrival_s
    blocks = working_set_blocks(accounting.trace, reuses, window_s)
    slice_starts_s = np.linspace(0, arrival_s[-1], _TIME_SLICES, endpoint=False)
    firsts = np.unique(np.searchsorted(arrival_s, slice_starts_s))
    samples = zip(arrival_s[firsts], np.maximum.reduceat(blocks, firsts), strict=True)
    return WorkingSet(
        window_s=window_s,
        mean_blocks=float(blocks.mean()),
        peak_blocks=int(blocks.max()),
        mean_bytes=accounting.bytes_in(float(blocks.mean()) * curve.block_weight),
        peak_bytes=accounting.bytes_in(int(blocks.max()) * curve.block_weight),
        over_time=[WorkingSetSample(float(time_s), int(peak)) for time_s, peak in samples],
    )
