"""What a reader of `simulate`'s figures could take wrongly."""

from collections.abc import Iterator, Sequence

from kvtune.records.common import Notice
from kvtune.records.simulation import Remedy, RouterResult
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import fitting
from kvtune.sim.fleet_run import FleetRun
from kvtune.traces.trace import Trace
from kvtune.units import format_duration

_LEAST_TARGETS_PER_TRACE = 10
_MOST_LATENESS = 0.02  # of the trace's duration


def rejection_notices(
    result: RouterResult, trace: Trace, deployment: Deployment, remedies: Sequence[Remedy]
) -> Iterator[Notice]:
    if not result.rejected_requests:
        return
    message = (
        f"{result.rejected_requests:,} requests can never fit in "
        f"{deployment.in_pages(trace.block_tokens).pool_tokens:,} tokens of HBM with their output. "
        "They are left out of every figure."
    )
    in_fp8 = deployment.in_fp8() if remedies else None
    if in_fp8 and (gained := int(fitting(trace, in_fp8).sum()) - result.served_requests):
        message += f" Only the fp8 remedy serves {gained:,} of them, so its load is heavier."
    yield Notice("requests_rejected", message)


def short_trace_notices(
    results: Sequence[RouterResult], trace: Trace, target_s: float | None
) -> Iterator[Notice]:
    """A queue may grow until it is a target long, so a brief run passes above the true capacity."""
    factors = [r.max_load.rate_factor for r in results if r.max_load and r.max_load.rate_factor]
    if target_s is None or not factors:
        return
    span_s = float(trace.arrival_s[-1]) / max(factors)
    if span_s < _LEAST_TARGETS_PER_TRACE * target_s:
        yield Notice(
            "trace_too_short",
            f"At the highest load the trace lasts only {format_duration(span_s)}, so a growing "
            f"queue can still meet a target of {format_duration(target_s)}. The fleet may not "
            "sustain that rate. Use a longer trace.",
        )


def link_notice(result: RouterResult) -> Notice:
    return Notice(
        "link_saturated",
        f"With {result.router} routing, the queue waits for loads from a lower tier, whose link is "
        "busier than the GPUs. A faster link or a larger fast tier would help.",
    )


def lateness_notices(run: FleetRun) -> list[Notice]:
    """Clients that wait make any fleet look quick, by sending it less."""
    late_s, trace_s = float(run.late_s.mean()), float(run.trace.arrival_s[-1])
    if late_s <= _MOST_LATENESS * trace_s:
        return []
    message = (
        f"Turns wait for answers, and so are sent {format_duration(late_s)} late on average. "
        "TTFT leaves that out: the fleet slows its users down, and gets less load than the trace's."
    )
    return [Notice("turns_delayed", message)]
