"""`validate`: replay a plan and its rival through real pages, and judge what was measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from kvtune.advice.stored_plan import plan_of
from kvtune.advice.trials import Trials
from kvtune.analysis.accounting import share
from kvtune.analysis.caveats import base_settings, base_warnings, model_summary
from kvtune.cache.plan import Plan
from kvtune.gpu import clocks
from kvtune.gpu.arms import ArmRuns, failed_checks, max_attention_error
from kvtune.gpu.calibration import fit_calibration
from kvtune.gpu.caveats import OUTPUT_LEFT_OUT, replay_warnings
from kvtune.gpu.coverage import Coverage
from kvtune.gpu.options import Device, ValidateOptions
from kvtune.gpu.prediction import ByRunsScreen
from kvtune.gpu.recording import record
from kvtune.gpu.rig import Rig, open_device
from kvtune.gpu.server import DECODE_STEPS, PREFILL_CHUNK_TOKENS, Server
from kvtune.gpu.shape import real_shape, toy_shape
from kvtune.gpu.verdict import gain_interval, gain_warnings, verdict_of
from kvtune.gpu.window import affordable_requests, choose_window
from kvtune.models.cost import CostModel
from kvtune.policies.spec import PolicySpec
from kvtune.records.calibration import Calibration
from kvtune.records.choices import HitRule
from kvtune.records.recommendation import Recommendation
from kvtune.records.validation import Gain, Validation, Verdict
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.sweep import Sweeper
from kvtune.traces.shaping import select
from kvtune.traces.shaping.output import prompts_only
from kvtune.traces.trace import Trace

_CPU_REQUESTS = 100


@dataclass(frozen=True)
class Validated:
    report: Validation
    calibrate: Callable[[], Calibration]


def validate(
    trace: Trace,
    advice: Recommendation,
    deployment: Deployment,
    cost: CostModel,
    options: ValidateOptions,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Validated:
    left_out = [OUTPUT_LEFT_OUT] * trace.keeps_output
    trace = _busiest_replicas_share(prompts_only(trace), deployment)
    on_gpu, replica = options.device is Device.CUDA, cost.replica
    device = open_device(options.device, replica.kv_dtype)
    hit_rule, min_gain = HitRule(advice.settings["hit_rule"]), advice.settings["min_gain"]
    plans = _arms(advice)
    screen = ByRunsScreen(trace, deployment.serving, hit_rule)
    coverage, shape_of = Coverage(replica), real_shape if on_gpu else toy_shape
    setups = (deployment.serving.hybrid_setup(plan.tiers) for plan in plans.values())
    sizes = (setup.page_tokens if setup else trace.block_tokens for setup in setups)
    shapes = {tokens: shape_of(coverage, tokens, options.layers) for tokens in sizes}
    shape = next(iter(shapes.values()))
    trials = Trials(screen, replace(deployment, cost=cost, replicas=1), Sweeper())
    trials.run(plans.values())
    plan_s, other_s = (trials[plan].prefill_s for plan in plans.values())
    layer_scale = coverage.layers / shape.layers
    requests = affordable_requests(other_s, layer_scale) if on_gpu else _CPU_REQUESTS
    window = choose_window(plan_s, other_s, options.requests or requests, options.start_ratio)

    recorded = [
        (plan, record(screen.replayer.caches(plan.tiers), window)) for plan in plans.values()
    ]
    rig = Rig(shapes, device, recorded, options.ssd_folder)
    repeats = 1 if options.counts_work else options.repeats
    with rig.allocate() as rigged:
        runs = [
            ArmRuns(name, Server(cost, coverage, *arm, *own, _clock(options)))
            for name, arm, own in zip(plans, recorded, rigged, strict=True)
        ]
        _take_turns(runs, repeats, len(window), on_progress)

    predicted_s = [float(time_s[window.start : window.stop].sum()) for time_s in (plan_s, other_s)]
    first, second = arms = list(map(ArmRuns.summary, runs, predicted_s))
    gain = Gain(
        share(other_s.sum() - plan_s.sum(), other_s.sum()),
        share(predicted_s[1] - predicted_s[0], predicted_s[1]),
        *gain_interval(first.repeat_times_s, second.repeat_times_s),
    )
    # Keeping the default claims only that no rival is better by the minimum gain.
    claimed = 0.0 if "default" in plans else -min_gain
    failures = failed_checks(runs)
    verdict = Verdict.REFUTED if failures else verdict_of(gain, claimed)
    if options.counts_work and verdict is Verdict.CONFIRMED:
        verdict = Verdict.INCONCLUSIVE  # its times are the predicted ones
    device_name = torch.cuda.get_device_name() if on_gpu else "cpu"
    settings = {
        "hit_rule": hit_rule,
        "clock": "work" if options.counts_work else "time",
        "first_request": window.start,
        "requests": len(window),
        "repeats": repeats,
        "claimed_gain_ratio": claimed,
        "layer_scale": layer_scale,
        "prefill_chunk_tokens": PREFILL_CHUNK_TOKENS,
        "decode_steps": DECODE_STEPS,
    }
    settings |= replica.settings() | cost.settings() | shape.settings()
    report = Validation(
        command="validate",
        settings=base_settings(screen.accounting) | settings,
        warnings=base_warnings(screen.accounting)
        + replay_warnings(runs, options, device_name)
        + gain_warnings(gain)
        + left_out,
        trace=trace.summary(),
        model=model_summary(screen.accounting),
        device=device_name,
        verdict=verdict,
        gain=gain,
        max_attention_error=max_attention_error(runs),
        failed_checks=failures,
        arms=arms,
    )
    is_real = on_gpu and not options.counts_work
    return Validated(report, lambda: _calibration(runs, device_name, is_real))


def _busiest_replicas_share(trace: Trace, deployment: Deployment) -> Trace:
    """One GPU stands for one replica."""
    if deployment.replicas == 1:
        return trace
    run = run_fleet(trace, deployment)
    replica, served = run.requests.replica, run.was_served
    return select(
        trace, replica == np.bincount(replica[served], trace.input_tokens[served]).argmax()
    )


def _arms(advice: Recommendation) -> dict[str, Plan]:
    plan, default = plan_of(advice.tiers), plan_of(advice.default.tiers)
    if plan != default:
        return {"plan": plan, "default": default}
    differing = (
        other
        for other in advice.alternatives
        if other.prefill_time_s != advice.default.prefill_time_s
    )
    runner_up = next(differing, None)
    return {
        "plan": plan,
        "runner-up": plan_of(runner_up.tiers) if runner_up else _with_fifo(default),
    }


def _with_fifo(plan: Plan) -> Plan:
    """Change the eviction order alone: without the engine's rules, FIFO would get extra hits."""
    fifo = PolicySpec.parse("fifo")
    info = replace(fifo.info, rules=plan.tiers[0].policy.info.rules)
    return plan.changed(0, policy=replace(fifo, info=info))


def _clock(options: ValidateOptions) -> clocks.Clock:
    if options.counts_work:
        return clocks.work_clock
    return clocks.cuda_clock if options.device is Device.CUDA else clocks.wall_clock


def _take_turns(
    runs: Sequence[ArmRuns], repeats: int, requests: int, on_progress: Callable[[int, int], None]
) -> None:
    """Run a checked pass, which also warms the kernels, then timed ones in alternating order."""
    done, total = 0, (1 + repeats) * len(runs) * requests

    def on_request() -> None:
        nonlocal done
        done += 1
        on_progress(done, total)

    for run in runs:
        run.checked.append(run.server.run(True, on_request))
    for repeat in range(repeats):
        for run in runs[:: -1 if repeat % 2 else 1]:
            run.timed.append(run.server.run(False, on_request))


def _calibration(runs: Sequence[ArmRuns], device_name: str, is_real: bool) -> Calibration:
    passes = [each for run in runs for each in run.timed]
    return fit_calibration(
        runs[0].server.coverage,
        device_name,
        is_real,
        [sample for each in passes for sample in each.prefills],
        [sample for each in passes for sample in each.loads],
        [sample for each in passes for sample in each.decodes],
    )
