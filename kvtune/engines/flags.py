"""Pieces of command lines that engines share."""

import json
from collections.abc import Mapping
from typing import Any

from kvtune.models.replica import Replica
from kvtune.units import GIB

SSD_PATH = "/path/to/ssd"
SSD_PATH_NOTE = f"Replace {SSD_PATH} with a folder on the SSD."
SHARED_PATH = "/path/to/shared"
SHARED_PATH_NOTE = f"Replace {SHARED_PATH} with a folder that all replicas mount."


def json_flag(flag: str, value: Mapping[str, Any]) -> list[str]:
    return [flag, json.dumps(value, separators=(",", ":"))]


def gib_text(size_bytes: int) -> str:
    """Write a size in GiB to the thousandth, rounded down, but never as zero."""
    whole, thousandths = divmod(max(size_bytes * 1000 // GIB, 1), 1000)
    return f"{whole}.{thousandths:03}".rstrip("0").rstrip(".")


def changed_args(values: Mapping[str, int]) -> list[str]:
    """Write the flags whose values aren't 1."""
    given = ((flag, value) for flag, value in values.items() if value != 1)
    return [word for flag, value in given for word in (flag, str(value))]


def dtype_args(replica: Replica, *, fp8_kv: str, fp8_weights: str, state_flag: str) -> list[str]:
    model, args = replica.model, []
    if replica.kv_dtype == "fp8":
        args += ["--kv-cache-dtype", fp8_kv]
    elif replica.kv_dtype == "bf16" and (model.kv_dtype != "bf16" or model.is_sparse):
        args += ["--kv-cache-dtype", "bfloat16"]  # the engine might choose fp8
    if model.recurrent and replica.state_dtype != "auto":
        args += [state_flag, replica.state_dtype]
    return args + (["--quantization", fp8_weights] if _quantizes_on_loading(replica) else [])


def replica_notes(replica: Replica) -> list[str]:
    notes, dtype = [], replica.model.weight_dtype
    if replica.kv_dtype not in ("bf16", "fp8", replica.model.kv_dtype):
        notes.append(
            f"The sizes assume an {replica.kv_dtype} KV cache, which these flags don't select."
        )
    if dtype != replica.checkpoint.weight_dtype and not _quantizes_on_loading(replica):
        notes.append(f"The sizes assume {dtype} weights: serve a checkpoint of that type.")
    return notes


def _quantizes_on_loading(replica: Replica) -> bool:
    checkpoint = replica.checkpoint
    is_plain = not checkpoint.quantization and checkpoint.assumptions == replica.model.assumptions
    return is_plain and replica.weight_dtype == "fp8"
