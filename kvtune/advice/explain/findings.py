"""A fault in words: who, since when, where in the prompt, and how much is lost."""

import numpy as np

from kvtune.advice.explain.attribution import PrefixTime
from kvtune.analysis.breaks.faults import Breakage, Fault
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.breaks.places import place_of, shortened
from kvtune.analysis.breaks.table import CONFIDENCES
from kvtune.records.choices import BreakKind
from kvtune.records.explanation import Confidence, Finding
from kvtune.traces.trace import UNKNOWN, Labels, Trace
from kvtune.traces.tree import Int32s, Int64s
from kvtune.units import format_count, format_duration, three_digits

_FROM_THE_START_SHARE = 0.05
_QUIET_GAPS = 10  # without a break, after which a fault is over
_SYMPTOMS = {
    BreakKind.VARYING_VALUE: "differ from {place} on",
    BreakKind.REORDERED: "reorder tools or documents from {place} on",
    BreakKind.SLIDING: "drop their oldest turns at {place}",
    BreakKind.REWRITTEN: "rewrite earlier turns, one of them at {place}",
    BreakKind.DROPPED_REASONING: "drop reasoning or edit the last turn, one of them at {place}",
    BreakKind.NEW_VERSION: "have a new version from {place} on",
}
_DOUBTS = {Confidence.MEDIUM: "probably ", Confidence.LOW: "seem to "}


def tenant_name(trace: Trace, tenant: int) -> str:
    """A store keeps only the numbers."""
    return trace.tenant_ids[tenant] if trace.tenant_ids else f"#{tenant}"


def describe(
    fault: Fault,
    lineage: Lineage,
    breakage: Breakage,
    gpu_time_s: PrefixTime | None,
    shows_text: bool,
) -> Finding:
    trace, rows, example = lineage.trace, fault.requests, breakage.breaks[fault.example]
    tenant = _common(trace.tenant, rows)
    position_tokens = int(lineage.end_tokens[example.fork_run])
    place = trace.content and place_of(trace.content, fault.example, int(example.earlier))
    since_s, gpu_hours = float(trace.arrival_s[rows[0]]), None
    if gpu_time_s and fault.kind is not BreakKind.NEW_VERSION and trace.arrival_s[-1] > since_s:
        seen = lineage.seen_tokens[rows]
        lost_s = (gpu_time_s(seen + breakage.breaks.lost_tokens[rows]) - gpu_time_s(seen)).sum()
        gpu_hours = float(24 * lost_s / (trace.arrival_s[-1] - since_s))
    finding = Finding(
        kind=fault.kind,
        tenant=None if tenant is None else tenant_name(trace, tenant),
        model=_common_label(trace.model, rows),
        request_type=_common_label(trace.request_type, rows),
        since_s=since_s,
        position_tokens=position_tokens,
        place=place.words if place else None,
        confidence=CONFIDENCES[breakage.breaks.confidence[rows].min()],
        requests=len(rows),
        lost_tokens=fault.lost_tokens,
        lost_gpu_hours_per_day=gpu_hours,
        example_request=fault.example,
        earlier_request=int(example.earlier),
        text=place.texts if place and shows_text else None,
        message="",
    )
    finding.message = _message(finding, trace, _end_s(fault, trace))
    return finding


def _end_s(fault: Fault, trace: Trace) -> float | None:
    """None if it lasts. Orders and versions only cease to cost, once all have been cached."""
    if fault.kind in (BreakKind.REORDERED, BreakKind.NEW_VERSION):
        return None
    times_s, duration_s = trace.arrival_s[fault.requests], trace.arrival_s[-1]
    usual_s = max(_QUIET_GAPS * np.diff(times_s).mean(), 2 * np.diff(times_s).max())
    is_over = duration_s - times_s[-1] > max(usual_s, duration_s / 5)
    return float(times_s[-1]) if is_over else None


def _message(finding: Finding, trace: Trace, end_s: float | None) -> str:
    place = finding.place or f"about token {finding.position_tokens:,}"
    symptom = _DOUBTS.get(finding.confidence, "") + _SYMPTOMS[finding.kind].format(place=place)
    if finding.kind is BreakKind.SLIDING and not finding.place:  # ids can't tell these apart
        symptom += ", or put other documents there"
    since = ""
    if finding.since_s > _FROM_THE_START_SHARE * trace.arrival_s[-1]:
        since = f", since {format_duration(finding.since_s)} in"
    if end_s is not None:
        since += f"{' and' if since else ','} until {format_duration(end_s)} in"
    about = "" if finding.confidence is Confidence.HIGH else "up to "
    cost = f"That costs {about}{format_count(finding.lost_tokens)} tokens"
    if finding.kind is BreakKind.NEW_VERSION:
        cost = "That costs only once, and is no fault"
    elif hours := finding.lost_gpu_hours_per_day:
        cost += f", or {three_digits(hours)} GPU-hours a day"
    return f"{_senders(finding, trace)} {symptom}{since}. {cost}."


def _senders(finding: Finding, trace: Trace) -> str:
    prompts = f"{finding.requests:,} prompts"
    if finding.tenant is not None:
        return f"{prompts} of tenant {shortened(finding.tenant)}"
    labels = ((finding.request_type, trace.request_type), (finding.model, trace.model))
    if names := [name for name, column in labels if name and column and len(column.names) > 1]:
        return f"{prompts} for {' on '.join(map(shortened, names))}"
    return f"{prompts} like request {finding.example_request:,}"


def _common(codes: Int32s | None, rows: Int64s) -> int | None:
    if codes is None or codes[rows[0]] == UNKNOWN or np.ptp(codes[rows]):
        return None
    return int(codes[rows[0]])


def _common_label(labels: Labels | None, rows: Int64s) -> str | None:
    code = _common(labels.codes, rows) if labels else None
    return None if labels is None or code is None else labels.names[code]
