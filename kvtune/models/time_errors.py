"""How far a replica's times can be trusted."""

import re
from collections.abc import Iterator

from kvtune.models.model import Model
from kvtune.models.replica import Replica
from kvtune.models.step_time import shipped
from kvtune.records.choices import EngineName
from kvtune.records.common import Notice

_MEASURED_GPUS = ("h100", "h200", "b200")
_MOST_MEASURED_TP = 8
_DATA_PARALLEL_BIAS = " On other such runs, simulated times per token were 27% too short."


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
        return Notice(
            "times_unmeasured",
            f"No run in the fit had {' or '.join(unmeasured)}, so times may be off by more than "
            f"the {typical} that is typical of {family} models."
            + _DATA_PARALLEL_BIAS
            * (replica.attention_dp > 1),
        )
    return Notice("time_error", f"Times for {family} models are typically off by {typical}.")


def own_fit_notice(replica: Replica, fitted_gpus: str) -> Notice:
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
        "compressed attention": any(group.compress_ratio for group in model.kv_groups),
        "Mamba2 layers": model.recurrent and model.recurrent.rule == "mamba2",
    }
    return (feature for feature, applies in features.items() if applies)
