"""Which figure of a result goes to which gauge."""

from collections.abc import Iterator, Mapping

from kvtune.records.analysis import Analysis
from kvtune.records.choices import BreakKind
from kvtune.records.common import Document, TraceDocument
from kvtune.records.explanation import Explanation
from kvtune.records.fleet_size import FleetSize
from kvtune.records.recommendation import Recommendation
from kvtune.records.replay import Replay
from kvtune.records.retention import Retention
from kvtune.records.simulation import SimulationReport
from kvtune.records.validation import FailureKind, ServerRun, Validation, Verdict
from kvtune.reports.pages.analysis import asked_results
from kvtune.reports.pages.server_validation import hit_ratios
from kvtune.reports.pages.validation import is_counted

# Labels, and the values of the gauges that have them. None is unknown.
Readings = Iterator[tuple[dict[str, object], Mapping[str, float | None]]]


def model_name(document: Document) -> str:
    if isinstance(document, TraceDocument):
        return document.model.name if document.model else ""
    return str(document.settings["model"])


def readings_of(document: Document) -> Readings:
    yield {"version": document.kvtune_version}, {"info": 1}
    yield {}, {"warnings": len(document.warnings)}
    for gate in getattr(document, "gates", ()):
        yield {"gate": gate.name}, {"gate_passed": gate.passed}
    if isinstance(document, TraceDocument):
        trace = document.trace
        yield {}, {"trace_synthetic": trace.synthetic, "trace_duration_seconds": trace.duration_s}
        yield {}, {"trace_requests": trace.requests, "trace_input_tokens": trace.input_tokens}
    match document:
        case Analysis():
            yield from _analysis(document)
        case Explanation():
            yield from _explanation(document)
        case Replay():
            yield from _replay(document)
        case Recommendation():
            yield from _recommendation(document)
        case Validation():
            yield from _validation(document)
        case SimulationReport():
            yield from _simulation(document)
        case FleetSize():
            yield from _fleet_size(document)
        case Retention():
            yield from _retention(document)


def _explanation(report: Explanation) -> Readings:
    yield {"cause": "hit"}, {"explain_input_tokens": report.hit_tokens}
    for total in report.causes:
        yield (
            {"cause": total.cause},
            {"explain_input_tokens": total.tokens, "explain_prefill_seconds": total.prefill_time_s},
        )
    for each in report.tenants:
        for cause, tokens in [("hit", each.hit_tokens), *each.cause_tokens.items()]:
            yield (
                {"tenant": each.tenant or "", "cause": cause},
                {"explain_tenant_input_tokens": tokens},
            )
    for kind in BreakKind:
        yield {"kind": kind}, {"explain_findings": sum(f.kind is kind for f in report.findings)}
    if served := report.served:
        yield {"source": "served"}, {"explain_logged_token_hit_ratio": served.served_hit_ratio}
        yield {"source": "expected"}, {"explain_logged_token_hit_ratio": served.expected_hit_ratio}


def _analysis(analysis: Analysis) -> Readings:
    block_tokens = analysis.trace.block_tokens
    if ceiling := analysis.unlimited:
        yield {}, {"analyze_max_token_hit_ratio": ceiling.token_hit_ratio}
        yield {}, {"analyze_max_compute_saved_ratio": ceiling.compute_saved_ratio}
    # The curve's other points move with the trace, and would be new series on every run.
    for point in asked_results(analysis):
        tokens = point.capacity_blocks * block_tokens
        yield {"capacity_tokens": tokens}, {"analyze_lru_token_hit_ratio": point.token_hit_ratio}
    for each in analysis.working_set:
        labels: dict[str, object] = {"window_seconds": f"{each.window_s:.15g}"}
        yield labels, {"analyze_working_set_peak_tokens": each.peak_blocks * block_tokens}
        yield labels, {"analyze_working_set_peak_bytes": each.peak_bytes}


def _replay(replay: Replay) -> Readings:
    for result in replay.results:
        tokens = result.capacity_blocks * replay.trace.block_tokens
        labels = {"policy": result.policy, "capacity_tokens": tokens}
        yield labels, {"replay_token_hit_ratio": result.token_hit_ratio}
        yield labels, {"replay_compute_saved_ratio": result.compute_saved_ratio}


def _recommendation(advice: Recommendation) -> Readings:
    plans = {
        "default": advice.default,
        "running": advice.running,
        "recommended": advice.recommended,
        "belady": advice.headroom,
    }
    for name, plan in plans.items():
        if plan is not None:
            yield {"plan": name}, {"recommend_token_hit_ratio": plan.token_hit_ratio}
            yield {"plan": name}, {"recommend_prefill_seconds": plan.prefill_time_s}
    yield {}, {"recommend_gain_ratio": advice.gain_ratio}
    yield {}, {"recommend_regret_ratio": advice.regret_ratio}
    yield {}, {"recommend_overloaded": advice.load.overloaded if advice.load else None}
    for tier in advice.tiers:
        labels: dict[str, object] = {"tier": tier.tier, "policy": tier.policy}
        yield labels, {"recommend_tier_capacity_bytes": tier.capacity_bytes}


def _validation(result: Validation) -> Readings:
    def labels(**more: object) -> dict[str, object]:
        return {"device": result.device, **more}

    for verdict in Verdict:
        yield labels(verdict=verdict), {"validate_verdict": verdict is result.verdict}
    for arm in result.arms:
        hits = {"simulated": arm.simulated_hit_tokens, "measured": arm.measured_hit_tokens}
        for source, tokens in hits.items():
            yield labels(arm=arm.name, source=source), {"validate_hit_tokens": tokens}
    if result.server:
        yield from _server_run(result, result.server)
    if result.gain is None:
        return
    for arm in result.arms:
        yield (
            labels(arm=arm.name, source="simulated"),
            {"validate_prefill_seconds": arm.predicted_time_s},
        )
    yield labels(source="simulated"), {"validate_gain_ratio": result.gain.predicted_ratio}
    if result.failed_checks:  # then the replay's times mean nothing
        return
    source = "counted" if is_counted(result) else "measured"
    for arm in result.arms:
        yield labels(arm=arm.name, source=source), {"validate_prefill_seconds": arm.measured_time_s}
    yield labels(source=source), {"validate_gain_ratio": result.gain.measured_ratio}


def _server_run(result: Validation, run: ServerRun) -> Readings:
    requests = dict.fromkeys(FailureKind, 0) | {each.kind: each.requests for each in run.failures}
    unsent = run.planned_requests - run.sent_requests
    for outcome, count in (
        ("answered", run.answered_requests),
        ("unsent", unsent),
        *requests.items(),
    ):
        yield {"outcome": outcome}, {"validate_server_requests": count}
    predicted_ratio = hit_ratios(result, run)[result.arms[0].name]
    for source, hit_ratio, times in (
        ("measured", run.token_hit_ratio, run.measured),
        ("simulated", predicted_ratio, run.predicted),
    ):
        yield {"source": source}, {"validate_server_token_hit_ratio": hit_ratio}
        for percentile in (50, 90, 99) if times else ():
            ttft_s = getattr(times, f"ttft_p{percentile}_s")
            labels: dict[str, object] = {"source": source, "percentile": percentile}
            yield labels, {"validate_server_ttft_seconds": ttft_s}


def _simulation(report: SimulationReport) -> Readings:
    for result in report.results:
        labels: dict[str, object] = {"router": result.router}
        ttfts_s = {50: result.ttft_p50_s, 90: result.ttft_p90_s, 99: result.ttft_p99_s}
        for percentile, ttft_s in ttfts_s.items():
            yield labels | {"percentile": percentile}, {"simulate_ttft_seconds": ttft_s}
        yield labels, {"simulate_output_tokens_per_second": result.output_tokens_per_s}
        yield labels, {"simulate_token_hit_ratio": result.token_hit_ratio}
        yield labels, {"simulate_preemptions": result.preemptions}
        yield labels, {"simulate_rejected_requests": result.rejected_requests}
        yield labels, {"simulate_thrashing": result.thrashing}


def _fleet_size(report: FleetSize) -> Readings:
    yield {}, {"size_reachable": report.reachable}
    for name, fleet in (("best", report.best), ("safe", report.safe)):
        if fleet:
            yield {"fleet": name}, {"size_replicas": fleet.replicas, "size_gpus": fleet.gpus}
            yield {"fleet": name}, {"size_cost_per_month": fleet.cost_per_month}
    if headroom := report.users_headroom:
        yield {}, {"size_users_headroom_factor": headroom.users_factor}


def _retention(report: Retention) -> Readings:
    for result in (report.full, *report.results):
        labels = {"method": result.method, "budget_tokens": result.budget_tokens}
        yield labels, {"retention_perplexity": result.perplexity}
        yield labels, {"retention_quality_loss_ratio": result.quality_loss_ratio}
        yield labels, {"retention_kv_bytes": result.kv_bytes}
