"""The report of `simulate`."""

import math

from kvtune.records.simulation import (
    AllocatorResult,
    Backlog,
    Cause,
    Remedy,
    RouterResult,
    Service,
    SimulationReport,
)
from kvtune.reports.page import Bullets, Chart, Page, Section, Table
from kvtune.reports.pages.phrases import (
    fleet_of,
    gate_lines,
    percent,
    subject_of,
    time_of,
    trace_sentence,
)
from kvtune.units import format_count, format_duration, three_digits

_CAUSES = {
    Cause.OVERLOAD: "work arrives faster than it can be served",
    Cause.ROUTING: "requests go to replicas that lack a prefix which another one has",
    Cause.PREEMPTION: "running requests outgrow HBM, and are preempted and computed again",
    Cause.PINNED: "running requests pin most of the cache, so prefixes leave before their reuse",
    Cause.CAPACITY: "prefixes are evicted before they are used again",
}
_KEEPS_UP = "keeps up"
_MOST_BACKLOGS = 3


def simulation_page(report: SimulationReport) -> Page:
    first = report.results[0]
    sections = [
        Section("", [_service_table(report)]),
        Section("Remedies, one at a time", _remedy_parts(report.remedies)),
        Section("", _max_load_parts(report)),
        Section("", [Bullets(gate_lines(report.gates))] if report.gates else []),
    ]
    details = [
        Section("Decoding and queues", [_pressure_table(report)]),
        Section("Standing queues", _backlog_parts(report)),
        Section("Changes that don't help", _remedy_parts(report.unhelpful_changes)),
        Section(f"HBM pinned by running requests{_under(first, report)}", [_pinned_chart(report)]),
        Section("Allocators, on one saturated replica", _allocator_parts(report)),
        Section("", [trace_sentence(report)]),
    ]
    return Page(
        _answer(report),
        [section for section in sections if section.parts],
        [section for section in details if section.parts],
        subject_of(report, fleet_of(report)),
    )


def _answer(report: SimulationReport) -> str:
    first, target_s = report.results[0], report.settings["ttft_target_s"]
    missed = [goal for goal in first.goals if not goal.met]
    if (clients := report.settings["concurrency"]) and not missed:
        return _benchmark_answer(report, min(clients, first.served_requests))
    state = _state(first, report.trace.requests)
    worst = max(missed, key=lambda goal: goal.ratio, default=None)
    if worst:
        state = _missing(f"its goal of {time_of(worst.limit_s)}", state)
    elif target_s is not None and first.ttft_p90_s > target_s:
        state = _missing(f"the target of {time_of(target_s)}", state)
    elif failed := sum(not gate.passed for gate in report.gates):
        return f"{failed} of {len(report.gates)} gates failed, under other routers than the first."

    def figure_s(service: Service) -> float:
        value_s = service.goals[first.goals.index(worst)].value_s if worst else service.ttft_p90_s
        return math.inf if value_s is None else value_s

    answer = f"The fleet{_under(first, report)} {state}."
    if figure_s(first) == math.inf:
        return answer
    answer += f" Its {worst.words if worst else 'p90 TTFT'} is {time_of(figure_s(first))}"
    ways = {f"--router {result.router}": figure_s(result) for result in report.results}
    ways |= {" ".join(remedy.options): figure_s(remedy) for remedy in report.remedies}
    best = min(ways, key=ways.__getitem__)
    gains = ways[best] < figure_s(first)
    return f"{answer}; {best} makes it {time_of(ways[best])}." if gains else f"{answer}."


def _missing(goal: str, state: str) -> str:
    return f"misses {goal}" if state == _KEEPS_UP else f"misses {goal}, and {state}"


def _benchmark_answer(report: SimulationReport, clients: int) -> str:
    """Clients that wait for their answers can still queue, or make a fleet thrash."""
    result, requests = report.results[0], report.trace.requests
    answer = (
        f"At a concurrency of {clients:,}{_under(result, report)}, mean TTFT is "
        f"{time_of(result.ttft_mean_s)} and mean TPOT is "
        f"{time_of(result.tpot_mean_s)}, for {_rate(result)} output tokens a second."
    )
    falls_behind = result.backlogs or result.rejected_requests
    return f"The fleet {_state(result, requests)}. {answer}" if falls_behind else answer


def _state(result: RouterResult, requests: int) -> str:
    """A run keeps up only if it has no queue, and holds back and refuses nothing."""
    states = []
    if result.rejected_requests:
        states.append(f"can't fit {result.rejected_requests:,} of {requests:,} requests in HBM")
    if result.held_requests:
        states.append(f"delays {result.held_requests:,} of {requests:,} requests at admission")
    if not result.backlogs:
        return (
            ", but otherwise ".join([" and ".join(states), "has no queue"]) if states else _KEEPS_UP
        )
    thrashing = [backlog for backlog in result.backlogs if backlog.cause is not Cause.OVERLOAD]
    queued, run = _time_in(result.backlogs), format_duration(result.duration_s)
    if not thrashing:
        state = f"is overloaded for {queued} of {run}"
    elif len(thrashing) == len(result.backlogs):
        state = f"thrashes for {queued} of {run}"
    else:
        state = f"has a queue for {queued} of {run}, and thrashes for {_time_in(thrashing)} of that"
    cause = max(result.backlogs, key=_severity).cause
    return ", and ".join([*states, f"{state}: {_CAUSES[cause]}"])


def _severity(backlog: Backlog) -> tuple[bool, float]:
    return backlog.cause is not Cause.OVERLOAD, backlog.end_s - backlog.start_s


def _time_in(backlogs: list[Backlog]) -> str:
    return format_duration(sum(backlog.end_s - backlog.start_s for backlog in backlogs))


def _rate(service: Service) -> str:
    tokens_per_s = service.output_tokens_per_s
    return f"{tokens_per_s:,.0f}" if tokens_per_s >= 10 else f"{tokens_per_s:.2g}"


def _under(result: RouterResult, report: SimulationReport) -> str:
    return f" with {result.router} routing" if report.settings["replicas"] > 1 else ""


def _service_row(service: Service) -> dict[str, str]:
    row = {"Output/s": _rate(service), "Hits": percent(service.token_hit_ratio)}
    if service.goals:
        row |= {goal.words: time_of(goal.value_s) for goal in service.goals}
    else:
        row["TTFT p50"] = time_of(service.ttft_p50_s)
        row |= {"p90": time_of(service.ttft_p90_s), "p99": time_of(service.ttft_p99_s)}
    if service.cost_per_million_tokens is not None:
        row["Cost/Mtok"] = f"{service.cost_per_million_tokens:.3g}"
    return row


def _service_table(report: SimulationReport) -> Table:
    return Table.of(
        [{"Simulated": result.router} | _service_row(result) for result in report.results]
    )


def _pressure_table(report: SimulationReport) -> Table:
    return Table.of(
        [
            {
                "Router": result.router,
                "Token gap p50": time_of(result.inter_token_p50_s),
                "p99": time_of(result.inter_token_p99_s),
                "Queue": f"{result.mean_waiting_requests:,.1f}",
                "Preempted": f"{result.preemptions:,}",
                "Recomputed": format_count(result.recomputed_tokens),
            }
            for result in report.results
        ]
    )


def _backlog_parts(report: SimulationReport) -> list[Bullets]:
    items = []
    for result in report.results:
        label = f"{result.router}, " if len(report.results) > 1 else ""
        most_severe = sorted(result.backlogs, key=_severity)[-_MOST_BACKLOGS:]
        items += [label + _backlog(b, result) for b in result.backlogs if b in most_severe]
        if more := len(result.backlogs) - len(most_severe):
            items.append(f"{label}--json lists {more} more.")
    return [Bullets(items)] if items else []


def _backlog(backlog: Backlog, result: RouterResult) -> str:
    kind = "overload" if backlog.cause is Cause.OVERLOAD else f"thrashing ({backlog.cause})"
    text = f"{format_duration(backlog.start_s)} to {format_duration(backlog.end_s)}: {kind}."
    if result.token_hit_ratio is None:
        return text
    return (
        f"{text} {percent(backlog.token_hit_ratio)} of tokens hit where "
        f"{percent(backlog.reusable_token_ratio)} could, and {backlog.wasted_time_ratio:.0%} of "
        f"GPU time repeats work. A replica's working set is "
        f"{format_count(backlog.working_set_tokens)} tokens, and its cache "
        f"{format_count(backlog.cache_tokens)}."
    )


def _remedy_parts(remedies: list[Remedy]) -> list[Table]:
    rows = [{"Change": " ".join(r.options)} | _service_row(r) for r in remedies]
    return [Table.of(rows)] if rows else []


def _max_load_parts(report: SimulationReport) -> list[str | Bullets]:
    items = []
    for result in report.results:
        if (load := result.max_load) is None:
            return []
        found = "none, even at a thousandth of the trace's rate"
        if load.rate_factor and load.requests_per_s:
            found = "at least " if load.is_lower_bound else ""
            found += f"{three_digits(load.requests_per_s)} requests/s, "
            found += f"{three_digits(load.rate_factor)}x the trace's"
        items.append(f"{result.router}: {found}.")
    target = format_duration(report.settings["ttft_target_s"])
    return [f"The mean rate at which p90 TTFT stays within {target}:", Bullets(items)]


def _pinned_chart(report: SimulationReport) -> Chart:
    hbm_tokens = report.settings["mean_hbm_tokens"]
    result = report.results[0]
    shares = [levels.pinned_tokens / hbm_tokens for levels in result.timeline]
    times_s = [*(levels.time_s for levels in result.timeline), result.duration_s]
    return Chart(times_s, [*shares, shares[-1]], format_duration, percent)


def _allocator_parts(report: SimulationReport) -> list[Table | str]:
    if not report.allocators:
        return []
    note = (
        f"Shares of HBM, with no prefix sharing and a maximum length of "
        f"{report.settings['max_model_len']:,} tokens."
    )
    return [Table.of([_allocator_row(result) for result in report.allocators]), note]


def _allocator_row(result: AllocatorResult) -> dict[str, str]:
    name = result.allocator + (f", {result.page_tokens}" if result.page_tokens else "")
    return {
        "Allocator": name
        + (f" ({result.rejected_requests:,} unfit)" * bool(result.rejected_requests)),
        "Tokens": percent(result.token_ratio),
        "Reserved": percent(result.reserved_ratio),
        "Internal": percent(result.internal_waste_ratio),
        "External": percent(result.external_waste_ratio),
        "Requests": f"{result.mean_running_requests:,.1f}",
    }
