"""What to know of a run before it starts, and before trusting its figures."""

from collections.abc import Sequence

from kvtune.analysis.accounting import share
from kvtune.live.load import Load
from kvtune.live.measured import TOLERANCE, Measured
from kvtune.live.prediction import Prediction
from kvtune.live.verdict import MOST_LATE_S, RIVALS
from kvtune.records.common import Notice
from kvtune.units import format_count, format_duration

OUTPUT_NOT_SENT_BACK = Notice(
    "output_not_sent_back",
    "A server writes its own answers, which no later prompt repeats. The prediction allows for "
    "that, so both hit less than the trace's real clients would.",
)
# Of a trace and a deployment, but untrue of the tokens that are sent.
MOOT_CODES = ("trace_too_coarse", "blocks_split", "generated_counted", "output_never_hit")

_TIME_FACTOR = 1.5


def announcement(load: Load, url: str, forecast: Sequence[Prediction]) -> str:
    trace, times = load.trace, forecast[0].times
    pace = f"over {format_duration(float(trace.arrival_s[-1]))}"
    if load.one_at_a_time:
        pace = "one at a time, for as long as the server takes"
        if times:
            pace = f"one at a time, for about {format_duration(float(times.e2e_s.sum()))}"
    input_tokens = trace.input_tokens.sum()
    message = (
        f"sending {len(trace):,} requests to {url} {pace}: {format_count(input_tokens)} input and "
        f"{format_count(trace.output_tokens.clip(1).sum())} output tokens. They will displace what "
        "it has cached. --requests or --until sends less, and Ctrl-C gives a partial report."
    )
    plan, *rivals = forecast
    for rival in rivals:
        if abs(share(plan.hit_tokens.sum() - rival.hit_tokens.sum(), input_tokens)) <= TOLERANCE:
            message += f" On these requests, {RIVALS[rival.name]} hits as much as the plan."
    return message


def run_warnings(measured: Measured, prediction: Prediction) -> list[Notice]:
    messages = {}
    if measured.late_p99_s > MOST_LATE_S:
        messages["client_fell_behind"] = (
            f"This client fell behind its schedule by {format_duration(measured.late_p99_s)} "
            "(p99), and latencies may be too long. Give it more CPU, or lower --rate."
        )
    asked, given = measured.asked_output_tokens.sum(), measured.times.output_tokens.sum()
    if given < (1 - TOLERANCE) * asked:
        messages["answers_ended_early"] = (
            f"The server wrote {given:,} of the {asked:,} tokens that were asked for, so the load "
            "was lighter than the trace's. The prediction is for the real lengths."
        )
    if measured.counted_input_tokens != measured.input_tokens:
        messages["prompts_changed"] = (
            f"The server counted {measured.counted_input_tokens:,} input tokens where "
            f"{measured.input_tokens:,} were sent, so it adds to prompts or cuts them."
        )
    if prediction.times and (unfit := len(measured.answered) - len(prediction.times.ttft_s)):
        messages["requests_exceed_plan"] = (
            f"The server answered {unfit:,} requests that don't fit in the plan's HBM. "
            "They are predicted to hit nothing."
        )
    found, predicted = measured.times.latencies(), prediction.times and prediction.times.latencies()
    if found and predicted:
        pairs = [
            (found.ttft_p50_s, predicted.ttft_p50_s),
            (found.tpot_mean_s, predicted.tpot_mean_s),
        ]
        if any(a and b and max(a / b, b / a) > _TIME_FACTOR for a, b in pairs):
            messages["latency_differs"] = (
                f"Latencies are more than {_TIME_FACTOR} times off the prediction. Run with "
                "--one-at-a-time and --write-calibration, and plan again with that file."
            )
    return [Notice(code, message) for code, message in messages.items()]
