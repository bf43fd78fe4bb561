from dataclasses import asdict
from enum import StrEnum
from typing import Any

from kvtune.commands.options import Options, option
from kvtune.records.listings import Listing


class Kind(StrEnum):
    POLICIES = "policies"
    MODELS = "models"
    GPUS = "gpus"
    FORMATS = "formats"
    WORKLOADS = "workloads"


class ListOptions(Options):
    kind: Kind = option("KIND", f"One of {', '.join(Kind)}.", flag="KIND", required=True)


def listing(options: ListOptions) -> Listing:
    """List the policies, models, GPUs, formats or workloads that kvtune knows.

    kvtune list policies
    """
    kind = options.kind
    return Listing(command="list", settings={"kind": kind}, warnings=[], items=_items(kind))


def _items(kind: Kind) -> list[dict[str, Any]]:
    from kvtune.models.gpus import gpu_presets
    from kvtune.traces.formats import FORMATS
    from kvtune.traces.synth import WORKLOADS

    match kind:
        case Kind.POLICIES:
            return _policies()
        case Kind.MODELS:
            return _models()
        case Kind.GPUS:
            return [asdict(gpu) for gpu in gpu_presets()]
        case Kind.FORMATS:
            return [{"name": name, "summary": each.summary} for name, each in FORMATS.items()]
        case Kind.WORKLOADS:
            return [{"name": name, "summary": each.summary} for name, each in WORKLOADS.items()]


def _policies() -> list[dict[str, Any]]:
    from kvtune.policies.registry import POLICIES
    from kvtune.policies.spec import knobs_of, parameters_of

    return [
        {
            "name": name,
            "summary": info.summary,
            "parameters": {
                key: each.default for key, each in (parameters_of(info) | knobs_of(info)).items()
            },
        }
        for name, info in POLICIES.items()
    ]


def _models() -> list[dict[str, Any]]:
    from kvtune.models.catalog import model_presets

    return [
        {
            "name": model.name,
            "kv_bytes_per_token": model.kv_bytes_per_token(),
            "active_weights": model.active_weights,
            "weight_bytes": model.weight_bytes,
            "approximate": bool(model.approximations),
        }
        for model in model_presets()
    ]
