"""`validate --url`: send a trace to a server, and judge what it did against the plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kvtune.advice.fleet_spec import Deployed, FleetSpec
from kvtune.analysis.caveats import trace_warnings
from kvtune.analysis.conversations import previous_turns_of
from kvtune.errors import InputError
from kvtune.live import caveats
from kvtune.live.calibration import fit_calibration
from kvtune.live.endpoint import Endpoint
from kvtune.live.load import Load, send
from kvtune.live.measured import TOLERANCE, Measured
from kvtune.live.prediction import UNLIMITED, Prediction, arms_of, predict
from kvtune.live.verdict import judge, measured_goals
from kvtune.records.calibration import Calibration
from kvtune.records.choices import ArrivalRule
from kvtune.records.common import Notice, Settings
from kvtune.records.latency import Goal
from kvtune.records.validation import Arm, ServerRun, Validation
from kvtune.sim.deployment import Deployment
from kvtune.traces.shaping import select
from kvtune.traces.shaping.output import prompts_only
from kvtune.traces.trace import Trace


@dataclass(frozen=True)
class Target:
    endpoint: Endpoint
    served_model: str
    timeout_s: float


@dataclass(frozen=True)
class Trial:
    """Making one raises any refusal, so none comes after the first request has been sent."""

    source: Trace
    load: Load
    deployed: Deployed | None
    arms: dict[str, Deployment]
    goals: Sequence[Goal]
    forecast: list[Prediction]  # at the trace's own times

    @classmethod
    def of(
        cls,
        source: Trace,
        fleet: FleetSpec | None,
        goals: Sequence[Goal],
        requests: int | None,
        one_at_a_time: bool,
    ) -> "Trial":
        trace = prompts_only(source)
        if requests and requests < len(trace):
            trace = select(trace, np.arange(len(trace)) < requests)
        deployed = fleet.deploy(trace) if fleet else None
        arms = arms_of(deployed, trace, one_at_a_time) if deployed else {}
        turns_wait = fleet and fleet.arrivals is ArrivalRule.AFTER_ANSWER
        load = Load(trace, one_at_a_time, previous_turns_of(trace) if turns_wait else None)
        forecast = predict(trace, arms, np.ones(len(trace), np.bool_))
        return cls(source, load, deployed, arms, () if one_at_a_time else goals, forecast)

    def announcement(self, target: Target) -> str:
        return caveats.announcement(self.load, target.endpoint.root, self.forecast)

    def run(
        self, target: Target, on_progress: Callable[[int, int], None]
    ) -> tuple[Validation, Callable[[], Calibration | None]]:
        trace = self.load.trace
        sent = send(
            self.load,
            target.endpoint,
            target.served_model,
            target.timeout_s,
            lambda ended: on_progress(ended, len(trace)),
        )
        measured = Measured(trace, sent)
        first, *_ = predictions = self._predict(measured)
        goals = measured_goals(self.goals, measured, first)
        verdict, reason = judge(measured, predictions, goals)
        deployment = self.arms.get(first.name)
        report = Validation(
            command="validate",
            settings=self._settings(target, deployment),
            warnings=self._warnings() + caveats.run_warnings(measured, first),
            trace=self.source.summary(),
            model=deployment.cost.replica.summary() if deployment else None,
            device="server",
            verdict=verdict,
            gain=None,
            max_attention_error=None,
            failed_checks=[],
            arms=[_arm(each, measured if each is first else None) for each in predictions],
            server=ServerRun(
                reason=reason,
                planned_requests=len(trace),
                sent_requests=len(sent.exchanges),
                answered_requests=len(measured.answered),
                failures=measured.failures(),
                was_interrupted=sent.was_interrupted,
                duration_s=measured.duration_s,
                late_p99_s=measured.late_p99_s,
                input_tokens=measured.input_tokens,
                other_input_tokens=measured.other_input_tokens,
                hit_source=measured.hit_source,
                token_hit_ratio=measured.hit_ratio,
                measured=measured.times.latencies(),
                predicted=first.times.latencies() if first.times else None,
                goals=goals,
            ),
        )
        return report, lambda: fit_calibration(measured, first, deployment) if deployment else None

    def _predict(self, measured: Measured) -> list[Prediction]:
        try:
            return predict(measured.trace_as_served(), self.arms, measured.is_answered)
        except InputError:  # what is left of the trace fills no block or fits no pool
            no_hits = np.zeros(len(measured.answered), np.int64)
            return [Prediction(name, no_hits) for name in self.arms or [UNLIMITED]]

    def _settings(self, target: Target, deployment: Deployment | None) -> Settings:
        own = {
            "url": target.endpoint.root,
            "served_model": target.endpoint.quoted(target.served_model),
            "one_at_a_time": self.load.one_at_a_time,
            "requests": len(self.load.trace),
            "timeout_s": target.timeout_s,
            "tolerance_ratio": TOLERANCE,
        }
        planned: Settings = {"model": None}
        if deployment and self.deployed:
            planned = deployment.settings() | {"arrivals": self.deployed.deployment.arrivals}
            for name, tier in deployment.plan.by_name.items():
                planned |= {
                    f"{name}_policy": tier.policy.text,
                    f"{name}_blocks": tier.capacity_blocks,
                }
        return self.source.origin.settings | planned | own

    def _warnings(self) -> list[Notice]:
        warnings = trace_warnings(self.source, is_scheduled=True)
        warnings += self.deployed.notices if self.deployed else []
        warnings += [caveats.OUTPUT_NOT_SENT_BACK] * self.source.keeps_output
        return [each for each in warnings if each.code not in caveats.MOOT_CODES]


def _arm(prediction: Prediction, measured: Measured | None) -> Arm:
    found = measured.times.latencies() if measured else None
    return Arm(
        name=prediction.name,
        tiers=[],
        simulated_hit_tokens=int(prediction.hit_tokens.sum()),
        measured_hit_tokens=measured.hit_tokens if measured else None,
        predicted_time_s=float(prediction.times.ttft_s.sum()) if prediction.times else None,
        measured_time_s=float(measured.times.ttft_s.sum()) if measured and found else None,
        repeat_times_s=[],
        ttft_p50_s=found.ttft_p50_s if found else None,
        ttft_p90_s=found.ttft_p90_s if found else None,
        ttft_p99_s=found.ttft_p99_s if found else None,
        decode_step_s=found.tpot_mean_s if found else None,
        stale_pages=0,
    )
