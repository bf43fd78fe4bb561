"""Pieces of command lines that engines share."""

import json
from collections.abc import Mapping
from typing import Any

from kvtune.models.replica import Replica
from kvtune.units import GIB

SSD_PATH = "/path/to/ssd"
SSD_PATH_NOTE = f"Replace {SSD_PATH} with a folder on the SSD."


def json_flag(flag: str, value: Mapping[str, Any]) -> list[str]:
    return [flag, json.dumps(value, separators=(",", ":"))]


def gib_text(size_bytes: int) -> str:
    """Write a size in GiB to the thousandth, rounded down, but never as zero."""
    whole, thousandths = divmod(max(size_bytes * 1000 // GIB, 1), 1000)
    return f"{whole}.{thousandths:03}".rstrip("0").rstrip(".")


def replica_args(replica: Replica, tp_flag: str, fp8_name: str) -> list[str]:
    args = [tp_flag, str(replica.tp)] if replica.tp > 1 else []
    return args + (["--kv-cache-dtype", fp8_name] if replica.kv_dtype == "fp8" else [])


def replica_notes(replica: Replica) -> list[str]:
    note = f"The sizes assume an {replica.kv_dtype} KV cache, which these flags don't select."
    return [] if replica.kv_dtype in ("bf16", "fp8") else [note]
