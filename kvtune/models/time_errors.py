"""How far a replica's times can be trusted."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from kvtune.models.model import Model
from kvtune.models.replica import Replica
from kvtune.models.step_time import shipped
from kvtune.records.choices import EngineName
from kvtune.records.common import Notice

_MEASURED_GPUS = ("h100", "h200", "b200")
_MOST_MEASURED_TP = 8
_DATA_PARALLEL_BIAS = " On other such runs, simulated times per token were 27% too short."


@dataclass(frozen=True)
class Provenance:
    """Where calibrated rates were measured, and what their fit warned of."""

    device: str
    measured_on_gpu: bool
    notices: tuple[Notice, ...] = ()
    is_general: bool = False  # it has fitted constants, and no rates of one replica


def family_of(model: Model) -> str:
    if model.recurrent:
        return "recurrent"
    return "latent" if model.latent else "MoE" if model.experts else "dense"


def typical_errors(replica: Replica) -> dict[str, float]:
    """By metric. The time to a request's end takes the larger."""
    errors: dict[str, float] = shipped("errors")[family_of(replica.model)]
    return errors | {"e2e": max(errors.values())}


def time_error_notice(replica: Replica, engine: EngineName) -> Notice:
    family, errors = family_of(replica.model), typical_errors(replica)
    typical = f"{errors['tpot']:.0%} per token and {errors['ttft']:.0%} in TTFT"
    if unmeasured := list(_unmeasured(replica, engine)):
        bias = _DATA_PARALLEL_BIAS if replica.attention_dp > 1 else ""
        return Notice(
            "times_unmeasured",
            f"No run in the fit had {' or '.join(unmeasured)}, so times may be off by more than "
            f"the {typical} that is typical of {family} models.{bias}",
        )
    return Notice("time_error", f"Times for {family} models are typically off by {typical}.")


def calibration_notices(replica: Replica, provenance: Provenance) -> tuple[Notice, ...]:
    device, gpu, notices = provenance.device, replica.gpu.base_name, provenance.notices
    if not provenance.measured_on_gpu:
        message = (
            f"The calibration (from {device}) wasn't timed on a GPU, so these times are not "
            "a GPU's. Write one with validate --device cuda --clock time."
        )
        return (Notice("calibration_not_gpu", message), *notices)
    if provenance.is_general:
        return (_own_fit_notice(replica, device), *notices)
    if gpu not in re.split(r"[\W_]+", device.lower()):
        message = (
            f"The calibration was measured on {device}, which doesn't seem to be --gpu {gpu}. "
            f"Times follow the calibration, and memory sizes follow {gpu}."
        )
        return (Notice("calibration_other_gpu", message), *notices)
    return notices


def _own_fit_notice(replica: Replica, fitted_gpus: str) -> Notice:
    if replica.gpu.base_name in re.split(r"[,:] ?", fitted_gpus.lower()):
        return Notice("time_error", "Times are as good as the calibration's fit.")
    return Notice(
        "times_unmeasured",
        f"The calibration was fitted on {fitted_gpus}. Its shares of the peaks are taken to hold "
        f"for {replica.gpu.base_name} too.",
    )


def _unmeasured(replica: Replica, engine: EngineName) -> Iterator[str]:
    model = replica.model
    features = {
        f"the GPU {replica.gpu.base_name}": replica.gpu.base_name not in _MEASURED_GPUS,
        f"more than {_MOST_MEASURED_TP} GPUs a replica": replica.tp > _MOST_MEASURED_TP,
        "data-parallel attention": replica.attention_dp > 1,
        "decode context parallelism": replica.dcp > 1,
        "a TTFT of a dense model in SGLang": engine is EngineName.SGLANG and not model.experts,
        "chunked attention": model.layers_of("chunked"),
        "compressed attention": model.is_compressed,
        "Mamba2 layers": model.recurrent and model.recurrent.rule == "mamba2",
    }
    return (feature for feature, applies in features.items() if applies)
