"""What a validation didn't measure."""

from collections.abc import Sequence

from kvtune.analysis.accounting import share
from kvtune.gpu.arms import ArmRuns
from kvtune.gpu.lower_tiers import FileTier
from kvtune.gpu.options import Device, ValidateOptions
from kvtune.records.common import Notice

OUTPUT_LEFT_OUT = Notice(
    "output_left_out",
    "Only prompts are computed here, so the trace's generated tokens are left out of both the "
    "simulated and the measured hits.",
)


def replay_warnings(runs: Sequence[ArmRuns], options: ValidateOptions, device: str) -> list[Notice]:
    cost, shape = runs[0].server.cost, runs[0].server.machine.shape
    replica, messages = cost.replica, {}
    if options.counts_work:
        messages["times_are_counted"] = (
            "These times are not a GPU's: they are the tokens and bytes that really ran, priced "
            "by the cost model. Such a run can refute a plan, but never confirm one."
        )
    elif options.device is Device.CPU:
        messages["times_are_cpu"] = (
            "These times are not a GPU's: they are a CPU's, on a toy model. So is the verdict."
        )
    else:
        messages["times_are_scaled"] = (
            f"{shape.layers} of {replica.model.layers} layers ran, on 1 of {replica.tp} ranks, "
            "with bf16 weights; times and copied bytes are scaled to the whole replica. "
            "Communication between ranks and writes to lower tiers aren't timed."
        )
        if replica.gpu.base_name.lower() not in device.lower():
            messages["other_gpu"] = (
                f"The plan is for {replica.gpu.base_name}, but this is {device}."
            )
    if message := _priced_message(runs):
        messages["work_is_priced"] = message
    if any(mask.kind == "sparse" for mask in shape.masks):
        messages["sparse_as_window"] = (
            "Sparse attention read the latest tokens in place of an indexer's choice: as many, "
            "but not scattered, which is faster."
        )
    if replica.kv_dtype not in ("bf16", "fp8"):
        messages["kv_ran_in_bf16"] = (
            f"No kernel here reads {replica.kv_dtype}, so attention ran on an unquantized cache. "
            "Capacities and copied bytes are true."
        )
    tiers = [tier for run in runs for tier in run.server.memory.lower]
    is_cached = any(isinstance(tier, FileTier) and not tier.bypasses_page_cache for tier in tiers)
    if is_cached and not options.counts_work:
        messages["ssd_from_page_cache"] = (
            f"{options.ssd_folder} can't be read around the page cache, so SSD hits came from "
            "memory. Name a folder on the SSD with --ssd-folder."
        )
    return [*cost.warnings(), *(Notice(code, text) for code, text in messages.items())]


def _priced_message(runs: Sequence[ArmRuns]) -> str | None:
    parts = runs[0].server.coverage.priced_parts()
    sides = (run.server.recording.sides for run in runs if run.server.memory.lower)
    if any(each and each.kinds for each in sides):
        parts.append("loading a resume point's windows and states")
    if not parts:
        return None
    total_s = sum(sum(run.timed[0].request_times_s) for run in runs)
    priced = share(sum(run.timed[0].priced_time_s for run in runs), total_s)
    return (
        f"Not run, but priced by the cost model in both arms: {', '.join(parts)}. "
        f"That is {priced:.1%} of their time, and none of it goes into a calibration."
    )
