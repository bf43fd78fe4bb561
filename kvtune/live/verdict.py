"""From what a server did and what was predicted to a verdict, with its reason."""

from collections.abc import Sequence

from kvtune.advice.latency import goal_result
from kvtune.analysis.accounting import share
from kvtune.engines.sglang import metrics as sglang
from kvtune.engines.vllm import metrics as vllm
from kvtune.live.load import MOST_FAILURES_IN_A_ROW
from kvtune.live.measured import TOLERANCE, Measured
from kvtune.live.prediction import PLAN, Prediction
from kvtune.records.latency import Goal, GoalResult
from kvtune.records.validation import Verdict
from kvtune.units import format_duration

MOST_FAILED_SHARE = 0.05
MOST_LATE_S = 0.1
RIVALS = {
    "default": "the engine's default",
    "hbm-only": "HBM alone",
    "half-hbm": "half its HBM",
}


def judge(
    measured: Measured, predictions: Sequence[Prediction], goals: Sequence[GoalResult]
) -> tuple[Verdict, str]:
    if flaw := _flaw(measured):
        return Verdict.INCONCLUSIVE, flaw
    missed = next((goal for goal in goals if not goal.met), None)
    if missed and measured.late_p99_s <= MOST_LATE_S:
        return Verdict.REFUTED, (
            f"the server's {missed.words} was {format_duration(missed.value_s or 0)}, and the "
            f"plan's goal is {format_duration(missed.limit_s)}."
        )
    if measured.hit_ratio is None:
        return Verdict.INCONCLUSIVE, _why_no_hits(measured)
    predicted, *rival = (share(p.hit_tokens.sum(), measured.input_tokens) for p in predictions)
    if predictions[0].name != PLAN:
        return Verdict.INCONCLUSIVE, (
            f"the server hit {measured.hit_ratio:.1%} of the input tokens, and an unlimited cache "
            f"would hit {predicted:.1%}. A verdict needs --plan."
        )
    verdict, reason = judge_hits(measured.hit_ratio, predicted, rival[0], predictions[1].name)
    if missed and verdict is Verdict.CONFIRMED:
        return Verdict.INCONCLUSIVE, (
            f"the hits are as planned and the goal for {missed.words} was missed, but this client "
            "was too slow to time it. Run it on a machine with spare CPU."
        )
    return verdict, reason


def judge_hits(
    served: float, predicted: float, rival: float, rival_name: str
) -> tuple[Verdict, str]:
    """All three are token hit ratios."""
    found = (
        f"the server hit {served:.1%} of the input tokens, and the plan predicts {predicted:.1%}."
    )
    other = RIVALS[rival_name]
    fits_plan, fits_rival = (abs(served - each) <= TOLERANCE for each in (predicted, rival))
    if fits_plan and (fits_rival or abs(predicted - rival) <= TOLERANCE):
        return Verdict.INCONCLUSIVE, (
            f"{found} But {other} would hit {rival:.1%}, so this run can't tell them apart. "
            "Send more of the trace."
        )
    if fits_plan:
        return Verdict.CONFIRMED, found
    if fits_rival and (served < predicted or abs(predicted - rival) > TOLERANCE):
        return Verdict.REFUTED, (
            f"{found} That is like {other} ({rival:.1%}). Check the server's flags and memory."
        )
    if served < predicted - 2 * TOLERANCE:
        return Verdict.REFUTED, f"{found} Check the server's flags and memory."
    if served < predicted:
        return (
            Verdict.INCONCLUSIVE,
            f"{found} That is too near to refute it. Send more of the trace.",
        )
    return Verdict.INCONCLUSIVE, f"{found} The server may have more memory than was planned."


def measured_goals(
    goals: Sequence[Goal], measured: Measured, prediction: Prediction
) -> list[GoalResult]:
    """The plan promises only those goals that it meets on these very requests."""
    if not (prediction.times and measured.answered):
        return []

    def result(goal: Goal, source: object) -> GoalResult:
        return goal_result(goal, getattr(source, f"{goal.metric}_s"), refused=0)

    return [result(goal, measured.times) for goal in goals if result(goal, prediction.times).met]


def _flaw(measured: Measured) -> str | None:
    """What keeps the run from being a fair test, whatever its figures."""
    sent, answered = len(measured.sent.exchanges), len(measured.answered)
    if measured.sent.was_interrupted:
        return f"interrupted after {answered:,} of {len(measured.trace):,} requests were answered."
    if sent < len(measured.trace):
        return f"sending stopped after {MOST_FAILURES_IN_A_ROW} failures in a row."
    if sent - answered > MOST_FAILED_SHARE * sent:
        return f"{sent - answered:,} of {sent:,} requests failed, which is too many for a verdict."
    if (other_tokens := measured.other_input_tokens or 0) > TOLERANCE * measured.input_tokens:
        return (
            f"the server had other traffic: {other_tokens:,} input tokens beside this run's "
            f"{measured.input_tokens:,}. Run it on an idle server."
        )
    return None


def _why_no_hits(measured: Measured) -> str:
    cause = "the server reports no hits, in its answers or at /metrics."
    if (counted := measured.sent.counted) and counted.hit_tokens is not None:
        cause = (
            f"the answers report no hits, and /metrics counted {counted.input_tokens:,} input "
            f"tokens where {measured.input_tokens:,} were answered."
        )
    return f"{cause} Start vLLM with {vllm.USAGE_FLAG}, or SGLang with {sglang.USAGE_FLAG}."
