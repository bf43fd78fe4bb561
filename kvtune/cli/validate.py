from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from kvtune.cli.console import compile_notice, progress_bar
from kvtune.cli.extras import require_extra
from kvtune.cli.output import OutputOptions
from kvtune.cli.trace_options import TraceOptions
from kvtune.errors import InputError
from kvtune.files import atomic_output
from kvtune.gpu.options import ClockKind, Device, ValidateOptions


def validate(
    *,
    plan: Annotated[str, Option(metavar="FILE", help="The output of `recommend --json`, or -.")],
    device: Annotated[
        Device, Option(help="cpu checks hits and pages at a toy shape.")
    ] = Device.CUDA,
    clock: Annotated[
        ClockKind | None,
        Option(help="Real time, or work priced by the cost model. [default: time; work on cpu]"),
    ] = None,
    requests: Annotated[
        int | None, Option(min=1, metavar="N", help="In the window. [default: about a minute's]")
    ] = None,
    start: Annotated[
        float | None,
        Option(metavar="SHARE", help="Where the window starts. [default: where it is typical]"),
    ] = None,
    repeats: Annotated[int, Option(metavar="N", help="Timed passes of each arm.")] = 3,
    layers: Annotated[
        int | None, Option(min=1, metavar="N", help="Layers that really run. [default: 2]")
    ] = None,
    ssd_folder: Annotated[
        Path, Option(metavar="DIR", help="Where the SSD tier's temporary file goes.")
    ] = Path(),
    model: Annotated[
        str | None, Option("--model", metavar="M", help="The plan's model, if it has moved.")
    ] = None,
    calibration: Annotated[
        str | None, Option(metavar="FILE", help="Predict with these rates, not the plan's.")
    ] = None,
    write_calibration: Annotated[
        Path | None, Option(metavar="FILE", help="Write the measured rates, for --calibration.")
    ] = None,
    trace: TraceOptions,
    output: OutputOptions,
) -> None:
    """Check a recommendation by replaying it through real paged attention.

    \b
    Example:
      kvtune recommend trace.jsonl --model llama-3.1-8b --json > plan.json
      kvtune validate trace.jsonl --plan plan.json
    """
    from kvtune.advice.stored_plan import cost_model_of, planned_traffic
    from kvtune.records.calibration import Calibration
    from kvtune.records.recommendation import Recommendation
    from kvtune.records.stored import read_stored
    from kvtune.records.validation import Verdict
    from kvtune.reports.json_document import to_json
    from kvtune.reports.pages.validation import validation_page

    options = ValidateOptions(device, clock, requests, start, repeats, layers, ssd_folder)
    if [plan, calibration, *trace.traces].count("-") > 1:
        raise InputError("only one input can be standard input. Put the other in a file.")
    advice = read_stored(plan, Recommendation, "--plan")
    cost = planned_cost = cost_model_of(advice, model)
    if calibration is not None:
        cost = cost.calibrated(read_stored(calibration, Calibration, "--calibration"))
    require_extra("validate", "gpu", ("torch", "triton") if device is Device.CUDA else ("torch",))
    from kvtune.gpu.validate import validate

    loaded = trace.load()
    with compile_notice(), progress_bar("Validating") as bar:
        loaded = planned_traffic(loaded, advice, planned_cost)
        validated = validate(loaded, advice, cost, options, bar.set)
    report = validated.report
    output.emit(report, validation_page(report))
    if write_calibration and not report.failed_checks:
        with atomic_output(write_calibration) as stream:
            stream.write(to_json(validated.calibrate()))
    if report.verdict is Verdict.REFUTED:
        raise Exit(1)
