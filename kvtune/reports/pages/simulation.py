"""The report of `simulate`."""

from kvtune.records.simulation import (
    AllocatorResult,
    Backlog,
    Cause,
    RouterResult,
    Service,
    Simulated,
)
from kvtune.reports.page import Bullets, Chart, Page, Section, Table
from kvtune.reports.pages.phrases import counted, percent, trace_sentence
from kvtune.units import format_count, format_duration

_CAUSES = {
    Cause.OVERLOAD: "there is more new work than the GPUs can do",
    Cause.ROUTING: "requests go to replicas that lack a prefix which another one has",
    Cause.PREEMPTION: "running requests outgrow HBM, and are preempted and computed again",
    Cause.PINNED: "running requests pin most of the cache, so prefixes leave before their reuse",
    Cause.CAPACITY: "the cache is smaller than the working set",
}
_MOST_BACKLOGS = 3


def simulation_page(report: Simulated) -> Page:
    settings, first = report.settings, report.results[0]
    fleet = f"{counted(settings['replicas'], 'replica')} of {settings['tp']} x {settings['gpu']}"
    sections = [
        Section(f"Simulated on {fleet}", [_service_table(report), _pressure_table(report)]),
        Section("Standing queues", _backlog_parts(report)),
        Section("Remedies, simulated one at a time", _remedy_parts(report)),
        Section("Highest load", _max_load_parts(report)),
        Section(f"HBM pinned by running requests{_under(first, report)}", [_pinned_chart(report)]),
        Section("Allocators, on one saturated replica", _allocator_parts(report)),
        Section("", [trace_sentence(report)]),
    ]
    return Page(_answer(report), [section for section in sections if section.parts])


def _answer(report: Simulated) -> str:
    first = report.results[0]
    worst = max(first.backlogs, key=_gravity, default=None)
    if worst is None:
        state = "keeps up"
    else:
        verb = "is overloaded" if worst.cause is Cause.OVERLOAD else "thrashes"
        state = f"{verb} for {_time_in(first, worst.cause)}: {_CAUSES[worst.cause]}"
    answer = (
        f"The deployment{_under(first, report)} {state}. Its p90 TTFT is "
        f"{format_duration(first.ttft_p90_s)}, at {first.output_tokens_per_s:,.0f} output tokens/s."
    )
    if report.remedies and (best := report.remedies[0]).ttft_p90_s < first.ttft_p90_s:
        options, ttft = " ".join(best.options), format_duration(best.ttft_p90_s)
        answer += f" The best remedy is {options}, with {ttft}."
    return answer


def _gravity(backlog: Backlog) -> tuple[bool, float]:
    return backlog.cause is not Cause.OVERLOAD, backlog.end_s - backlog.start_s


def _time_in(result: RouterResult, cause: Cause) -> str:
    time_s = sum(b.end_s - b.start_s for b in result.backlogs if b.cause is cause)
    return f"{format_duration(time_s)} of {format_duration(result.duration_s)}"


def _under(result: RouterResult, report: Simulated) -> str:
    return f" with {result.router} routing" if report.settings["replicas"] > 1 else ""


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def _service_row(service: Service) -> dict[str, str]:
    row = {
        "Output/s": f"{service.output_tokens_per_s:,.0f}",
        "Hit": percent(service.token_hit_ratio),
        "TTFT p50": _time(service.ttft_p50_s),
        "p90": _time(service.ttft_p90_s),
        "p99": _time(service.ttft_p99_s),
    }
    if service.cost_per_million_tokens is not None:
        row["Cost/Mtok"] = f"{service.cost_per_million_tokens:.3g}"
    return row


def _table(rows: list[dict[str, str]]) -> Table:
    return Table(list(rows[0]), [list(row.values()) for row in rows])


def _service_table(report: Simulated) -> Table:
    return _table([{"Router": result.router} | _service_row(result) for result in report.results])


def _pressure_table(report: Simulated) -> Table:
    return _table(
        [
            {
                "Router": result.router,
                "Token gap p50": _time(result.inter_token_p50_s),
                "p99": _time(result.inter_token_p99_s),
                "Queue": f"{result.mean_waiting_requests:,.1f}",
                "Preempted": f"{result.preemptions:,}",
                "Recomputed": format_count(result.recomputed_tokens),
            }
            for result in report.results
        ]
    )


def _backlog_parts(report: Simulated) -> list[Bullets]:
    items = []
    for result in report.results:
        label = f"{result.router}, " if len(report.results) > 1 else ""
        gravest = sorted(result.backlogs, key=_gravity)[-_MOST_BACKLOGS:]
        items += [label + _backlog(b, result) for b in result.backlogs if b in gravest]
        if more := len(result.backlogs) - len(gravest):
            items.append(f"{label}{more} shorter ones are in --json.")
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


def _remedy_parts(report: Simulated) -> list[Table]:
    rows = [{"Change": " ".join(r.options)} | _service_row(r) for r in report.remedies]
    for row in rows:
        del row["p99"]
    return [_table(rows)] if rows else []


def _max_load_parts(report: Simulated) -> list[str | Bullets]:
    items = []
    for result in report.results:
        if (load := result.max_load) is None:
            return []
        found = "none, even at a thousandth of the trace's rate"
        if load.rate_factor is not None:
            found = "at least " if load.is_lower_bound else ""
            found += f"{load.requests_per_s:,.3g} requests/s, {load.rate_factor:.3g}x the trace's"
        items.append(f"{result.router}: {found}.")
    target = format_duration(report.settings["ttft_target_s"])
    return [f"The mean rate at which p90 TTFT stays within {target}:", Bullets(items)]


def _pinned_chart(report: Simulated) -> Chart:
    hbm_tokens = report.settings["hbm_pages"] * report.settings["page_tokens"]
    result = report.results[0]
    shares = [levels.pinned_tokens / hbm_tokens for levels in result.timeline]
    times_s = [*(levels.time_s for levels in result.timeline), result.duration_s]
    return Chart(times_s, [*shares, shares[-1]], format_duration, percent)


def _allocator_parts(report: Simulated) -> list[Table | str]:
    if not report.allocators:
        return []
    note = (
        f"Shares of HBM, with no prefix sharing and a maximum length of "
        f"{report.settings['max_model_len']:,} tokens."
    )
    return [_table([_allocator_row(result) for result in report.allocators]), note]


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
