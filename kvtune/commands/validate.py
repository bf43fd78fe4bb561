from dataclasses import replace
from pathlib import Path

from kvtune.commands.extras import require_extra
from kvtune.commands.hardware import CALIBRATION
from kvtune.commands.options import FileUse, Options, option, share
from kvtune.commands.parsing import parsed_document
from kvtune.commands.plan import PLAN, other_trace_message, planned_trace
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.errors import InputError
from kvtune.files import atomic_output
from kvtune.gpu import options as gpu
from kvtune.gpu.options import ClockKind, Device
from kvtune.records.calibration import Calibration
from kvtune.records.media import Medium
from kvtune.records.plan import StoredPlan
from kvtune.records.recommendation import Recommendation
from kvtune.records.validation import Validation


class ValidateOptions(Options):
    LEADING = "plan device requests write_calibration details json html"

    plan: str | Recommendation = replace(PLAN, required=True)
    device: Device = option("", "cpu checks hits and pages at a toy shape.", default=Device.CUDA)
    clock: ClockKind | None = option(
        "", "Real time, or work priced by the cost model.", usual="time; work on cpu"
    )
    requests: int | None = option("N", "In the window.", usual="about a minute's", at_least=1)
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
    """Check a recommendation by replaying it through real paged attention.

    kvtune recommend trace.jsonl --model llama-3.1-8b --json > plan.json
    kvtune validate trace.jsonl --plan plan.json
    """
    from kvtune.advice.stored_plan import planned_fleet
    from kvtune.reports.json_document import to_json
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
    advice = parsed_document("--plan", options.plan, Recommendation)
    plan = parsed_document("--plan", advice, StoredPlan)
    fleet = planned_fleet(plan, options.model)
    if Medium.SHARED in fleet.sizes:
        raise InputError("one GPU can't check a fleet's shared store. Use a plan without --shared.")
    cost = fleet.cost
    if options.calibration is not None:
        cost = cost.calibrated(parsed_document("--calibration", options.calibration, Calibration))
    on_gpu = options.device is Device.CUDA
    require_extra("validate", "gpu", ("torch", "triton") if on_gpu else ("torch",))
    from kvtune.gpu.validate import validate

    trace = planned_trace(source, plan, progress)
    require_ids(trace, "validate")
    if message := other_trace_message(trace, plan):
        raise InputError(f"{message} Give the same files, or run recommend on this trace.")
    deployment = fleet.deploy(trace).deployment
    cost = replace(cost, replica=deployment.cost.replica)  # with the engine's memory rules
    with progress.noting_compiles(), progress.bar("Validating") as bar:
        validated = validate(trace, advice, deployment, cost, measuring, bar.set)
    if options.write_calibration and not validated.report.failed_checks:
        with atomic_output(Path(options.write_calibration)) as stream:
            stream.write(to_json(validated.calibrate()))
    return validated.report
