"""Gates: limits that a recommendation is held against, so that a CI job can fail."""

from collections.abc import Sequence
from dataclasses import dataclass

from kvtune.advice.latency import gate_of
from kvtune.records.baseline import Baseline
from kvtune.records.choices import Objective
from kvtune.records.latency import Goal
from kvtune.records.media import Medium
from kvtune.records.recommendation import Gate, PlanResult, Recommendation

DEFAULT_MAX_REGRESSION = 0.01

_ROUNDING = 1e-12  # a value that is exactly at its limit passes
_SETUP = ("model", "kv_dtype", "gpu", "tp", "engine", *(f"{tier}_blocks" for tier in Medium))
_ASSUMPTIONS = (
    "block_tokens",
    "replicas",
    "hit_rule",
    "objective",
    "utilization",
    "dram_load_bytes_per_s",
    "ssd_load_bytes_per_s",
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A gate that is None isn't checked. `max_regression` is a share of the baseline's values."""

    min_hit_ratio: float | None = None
    max_regret: float | None = None
    baseline: Baseline | None = None
    max_regression: float = DEFAULT_MAX_REGRESSION
    slo: Sequence[Goal] = ()


def check_gates(report: Recommendation, limits: Limits) -> list[Gate]:
    judged, plan = _judged(report)
    gates = [gate_of(goal, f"In the {judged} configuration") for goal in plan.goals]
    if limits.min_hit_ratio is not None:
        gates.append(_hit_ratio_gate(report, limits.min_hit_ratio))
    if limits.max_regret is not None:
        gates.append(_regret_gate(report, limits.max_regret))
    if limits.baseline is not None:
        gates += _baseline_gates(report, limits.baseline, limits.max_regression)
    return gates


def _judged(report: Recommendation) -> tuple[str, PlanResult]:
    return ("running", report.running) if report.running else ("recommended", report.recommended)


def _hit_ratio_gate(report: Recommendation, limit: float) -> Gate:
    judged, plan = _judged(report)
    ratio = plan.token_hit_ratio
    message = (
        f"The {judged} configuration hits {ratio:.2%} of input tokens; the minimum is {limit:.2%}."
    )
    return Gate("min_hit_ratio", ratio >= limit - _ROUNDING, ratio, limit, message)


def _regret_gate(report: Recommendation, limit: float) -> Gate:
    regret = report.regret_ratio
    judged = "the running configuration" if report.running else "the engine's default"
    message = (
        f"The recommendation gains {regret:.2%} in {Objective(report.settings['objective']).words} "
        f"over {judged}; the maximum is {limit:.2%}."
    )
    return Gate("max_regret", regret <= limit + _ROUNDING, regret, limit, message)


def _baseline_gates(report: Recommendation, baseline: Baseline, limit: float) -> list[Gate]:
    """Each report stands for its running configuration, or else for its recommendation."""
    judged, new = _judged(report)
    old = baseline.running or baseline.recommended
    new_us = 1e6 * new.prefill_time_s / new.input_tokens
    old_us = 1e6 * old.prefill_time_s / (old.input_tokens or baseline.trace.input_tokens)
    differences = _differences(report, baseline)

    def gate(name: str, loss: float, figures: str) -> Gate:
        change = f"{abs(loss):.2%} {'worse' if loss > 0 else 'better'}" if loss else "no change"
        message = f"The {judged} configuration {figures}: {change}; {limit:.2%} worse is allowed."
        return Gate(name, loss <= limit + _ROUNDING, loss, limit, message + differences)

    return [
        gate(
            "baseline_hit_ratio",
            _share(old.token_hit_ratio - new.token_hit_ratio, old.token_hit_ratio),
            f"hits {new.token_hit_ratio:.2%}, against the baseline's {old.token_hit_ratio:.2%}",
        ),
        gate(
            "baseline_prefill_time",
            _share(new_us - old_us, old_us),
            f"prefills in {new_us:.2f} us per input token, against the baseline's {old_us:.2f}",
        ),
    ]


def _share(loss: float, whole: float) -> float:
    """Any change from zero counts as 100%, since JSON has no infinity."""
    return loss / whole if whole else float((loss > 0) - (loss < 0))


def _differences(report: Recommendation, baseline: Baseline) -> str:
    new, old = report.settings, baseline.settings
    keys = [*_SETUP, *(key for key in _ASSUMPTIONS if key in old and key in new)]
    changes = [
        f"{key} was {old.get(key, 'not set')} and is {new.get(key, 'not set')}"
        for key in keys
        if old.get(key) != new.get(key)
    ]
    if (report.running is None) != (baseline.running is None):
        changes.append("only one of them states a running configuration")
    return f" The reports differ: {'; '.join(changes)}." if changes else ""
