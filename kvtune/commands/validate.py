from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kvtune.commands.extras import require_extra
from kvtune.commands.hardware import CALIBRATION
from kvtune.commands.options import FileUse, Options, option, share, switch
from kvtune.commands.parsing import parsed, parsed_document
from kvtune.commands.plan import (
    PLAN,
    other_trace_message,
    other_trace_notices,
    planned_goals,
    planned_trace,
    read_plan,
)
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.errors import InputError
from kvtune.files import atomic_output
from kvtune.gpu import options as gpu
from kvtune.gpu.options import ClockKind, Device
from kvtune.records.calibration import Calibration
from kvtune.records.common import Notice
from kvtune.records.fleet_size import FleetSize
from kvtune.records.media import Medium
from kvtune.records.plan import StoredPlan
from kvtune.records.recommendation import Recommendation
from kvtune.records.validation import Validation
from kvtune.units import parse_duration_s

if TYPE_CHECKING:
    from kvtune.advice.fleet_spec import FleetSpec


_OF_DEVICE = ("device", "clock", "start", "repeats", "layers", "ssd_folder")
_TIMEOUT = "10m"


class ServerCheckOptions(Options, section="With --url"):
    one_at_a_time: bool = switch("Send each request once the last is answered.")
    served_model: str | None = option("NAME", "Which of the server's models.", usual="its only one")
    timeout: str | None = option("TIME", "For one whole answer.", usual=_TIMEOUT)


class ValidateOptions(ServerCheckOptions):
    LEADING = "plan url one_at_a_time device requests write_calibration details json html"

    plan: str | Recommendation | FleetSize | None = replace(
        PLAN, help="From `recommend --json`, or -. With --url, also from `size --json`."
    )
    url: str | None = option(
        "URL", "Send the trace to this OpenAI-compatible server. Its key is in OPENAI_API_KEY."
    )
    device: Device = option("", "cpu checks hits and pages at a toy shape.", default=Device.CUDA)
    clock: ClockKind | None = option(
        "", "Real time, or work priced by the cost model.", usual="time; work on cpu"
    )
    requests: int | None = option(
        "N", "How many to run.", usual="about a minute's; all with --url", at_least=1
    )
    start: float | None = share("Where the window starts.", usual="where it is typical", below=1)
    repeats: int = option("N", "Timed passes of each arm.", at_least=2, default=3)
    layers: int | None = option("N", "Layers that really run.", usual=2, at_least=1)
    ssd_folder: str = option("DIR", "Where the SSD tier's temporary file goes.", default=".")
    model: str | None = option("M", "In place of the plan's.", file=FileUse.INPUT)
    calibration: str | None = CALIBRATION
    write_calibration: str | None = option(
        "FILE", "Write the measured rates, for --calibration.", file=FileUse.OUTPUT
    )


def validate(
    source: TraceSource, options: ValidateOptions, progress: Progress = SILENT
) -> Validation:
    """Check a plan against a running server, or on a GPU.

    kvtune recommend trace.jsonl --model llama-3.1-8b --json > plan.json
    kvtune validate trace.jsonl --plan plan.json --url http://localhost:8000
    kvtune validate trace.jsonl --plan plan.json
    """
    given = options.given()
    if options.url is not None:
        for name in filter(given.__contains__, _OF_DEVICE):
            flag = options.DECLARED[name].flag
            raise InputError(f"{flag} is for a replay on this machine. Drop it or --url.")
        return _on_server(source, options, options.url, progress)
    for name in filter(given.__contains__, ServerCheckOptions.DECLARED):
        raise InputError(f"{options.DECLARED[name].flag} is for a running server. Add --url.")
    if options.plan is None:
        raise InputError("--plan is missing. Give what `recommend --json` writes, or --url.")
    return _on_device(source, options, options.plan, progress)


def _on_server(
    source: TraceSource, options: ValidateOptions, url: str, progress: Progress
) -> Validation:
    from kvtune.live.calibration import FEWEST_PREFILLS
    from kvtune.live.endpoint import Endpoint
    from kvtune.live.load import find_model
    from kvtune.live.validate import Target, Trial
    from kvtune.traces.lengths_only import require_ids

    endpoint = Endpoint.parse(url)
    timeout_s = parsed("--timeout", options.timeout or _TIMEOUT, parse_duration_s)
    if not timeout_s:
        raise InputError(f"--timeout is 0. Give a time like {_TIMEOUT}.")
    plan = read_plan(options.plan)
    if options.write_calibration and not plan:
        raise InputError("--write-calibration needs the server's model and GPUs. Add --plan.")
    fleet = _planned_fleet(plan, options) if plan else None
    target = Target(endpoint, find_model(endpoint, options.served_model, timeout_s), timeout_s)
    trace = planned_trace(source, plan, progress)
    require_ids(trace, "validate")
    with progress.noting_compiles():
        goals = planned_goals(plan) if plan else []
        trial = Trial.of(trace, fleet, goals, options.requests, options.one_at_a_time)
        progress.note(trial.announcement(target))
        with progress.bar("Sending") as bar:
            report, calibrate = trial.run(target, bar.set)
    report.warnings += other_trace_notices(source, trace, plan)
    if not plan and (options.model or options.calibration):
        message = "--model and --calibration have no effect without --plan."
        report.warnings.append(Notice("no_plan", message))
    if options.write_calibration and (calibration := calibrate()):
        _write(options.write_calibration, calibration)
    elif options.write_calibration:
        message = (
            f"No calibration was written: it needs {FEWEST_PREFILLS} requests whose hits are known "
            "and that had the server to themselves. Use --one-at-a-time."
        )
        report.warnings.append(Notice("calibration_not_written", message))
    return report


def _on_device(
    source: TraceSource,
    options: ValidateOptions,
    given_plan: str | Recommendation | FleetSize,
    progress: Progress,
) -> Validation:
    from kvtune.traces.lengths_only import require_ids

    measuring = gpu.ValidateOptions(
        options.device,
        options.clock,
        options.requests,
        options.start,
        options.repeats,
        options.layers,
        Path(options.ssd_folder),
    )
    if isinstance(given_plan, FleetSize):
        raise InputError("one GPU can't check a fleet from `size`. Give that fleet's --url.")
    advice = parsed_document("--plan", given_plan, Recommendation)
    plan = parsed_document("--plan", advice, StoredPlan)
    fleet = _planned_fleet(plan, options)
    if Medium.SHARED in fleet.sizes:
        raise InputError("one GPU can't check a fleet's shared store. Use a plan without --shared.")
    trace = planned_trace(source, plan, progress)
    require_ids(trace, "validate")
    if message := other_trace_message(trace, plan):
        raise InputError(f"{message} Give the same files, or run recommend on this trace.")
    # Last, so that nobody installs gigabytes only to learn that the input won't do.
    on_gpu = options.device is Device.CUDA
    require_extra("validate", "gpu", ("torch", "triton") if on_gpu else ("torch",))
    from kvtune.gpu.validate import validate

    deployment = fleet.deploy(trace).deployment
    cost = replace(fleet.cost, replica=deployment.cost.replica)  # with the engine's memory rules
    with progress.noting_compiles(), progress.bar("Validating") as bar:
        validated = validate(trace, advice, deployment, cost, measuring, bar.set)
    if options.write_calibration and not validated.report.failed_checks:
        _write(options.write_calibration, validated.calibrate())
    return validated.report


def _planned_fleet(plan: StoredPlan, options: ValidateOptions) -> "FleetSpec":
    from kvtune.advice.stored_plan import planned_fleet

    fleet = planned_fleet(plan, options.model)
    if options.calibration is None:
        return fleet
    calibration = parsed_document("--calibration", options.calibration, Calibration)
    return replace(fleet, cost=fleet.cost.calibrated(calibration))


def _write(path: str, calibration: Calibration) -> None:
    from kvtune.reports.json_document import to_json

    with atomic_output(Path(path)) as stream:
        stream.write(to_json(calibration))
