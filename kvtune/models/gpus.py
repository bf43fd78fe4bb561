"""GPUs: the presets, and those that a user describes."""

import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from importlib.resources import files
from typing import Any

from kvtune.errors import InputError, unknown_name
from kvtune.units import parse_bytes_per_s, parse_size

_MIB = 2**20
_MATMUL_DTYPES = {
    "ampere": (),
    "ada": ("fp8",),
    "hopper": ("fp8",),
    "blackwell": ("fp8", "mxfp4", "nvfp4"),
    "cdna3": ("fp8",),
    "cdna4": ("fp8", "mxfp4"),
}
_EXAMPLE = "mine:memory=96GiB:tflops=500:bandwidth=1.8TB/s:link=64GB/s:architecture=blackwell"


@dataclass(frozen=True)
class Gpu:
    """One card. `flops_per_s` is its dense bf16 peak."""

    name: str
    memory_bytes: int
    flops_per_s: float
    memory_bytes_per_s: float
    architecture: str
    link_bytes_per_s: float  # one way, to its peers

    @property
    def base_name(self) -> str:
        """Without what a user has stated of it."""
        return self.name.partition(":")[0].strip().lower()

    @property
    def matmul_dtypes(self) -> tuple[str, ...]:
        """Beside bf16."""
        return _MATMUL_DTYPES.get(self.architecture, ())

    @property
    def is_amd(self) -> bool:
        return self.architecture.startswith("cdna")


def gpu_presets() -> list[Gpu]:
    tables = tomllib.loads((files("kvtune.models") / "presets/gpus.toml").read_text("utf-8"))
    return [Gpu(name, table.pop("memory_mib") * _MIB, **table) for name, table in tables.items()]


def load_gpu(text: str) -> Gpu:
    """`name`, or `name:key=value:...`, which changes a preset or describes another GPU."""
    presets = {gpu.name: gpu for gpu in gpu_presets()}
    name, *assignments = (part.strip() for part in text.split(":"))
    stated = dict(map(_stated, assignments))
    if len(stated) < len(assignments):
        raise InputError(f"the GPU {text!r} states a key twice. Keep one of them.")
    if preset := presets.get(name.lower()):
        return replace(preset, name=text, **stated) if stated else preset
    if not name or len(stated) < len(fields(Gpu)) - 1:
        raise InputError(f"{unknown_name('GPU', name, presets)} Or describe it, like {_EXAMPLE}.")
    return Gpu(text, **stated)


def _stated(assignment: str) -> tuple[str, Any]:
    key, _, value = (part.strip() for part in assignment.partition("="))
    if key == "architecture":
        if value.lower() not in _MATMUL_DTYPES:
            raise unknown_name("GPU architecture", value, _MATMUL_DTYPES)
        return key, value.lower()
    readers: dict[str, tuple[str, Callable[[str], float]]] = {
        "memory": ("memory_bytes", _bytes_in),
        "tflops": ("flops_per_s", lambda text: float(text) * 1e12),
        "bandwidth": ("memory_bytes_per_s", parse_bytes_per_s),
        "link": ("link_bytes_per_s", parse_bytes_per_s),
    }
    if key not in readers:
        raise unknown_name("GPU key", key, [*readers, "architecture"])
    field, read = readers[key]
    with suppress(ValueError):
        if 1e6 <= (amount := read(value)) <= 1e18:
            return field, amount
    raise InputError(f"a GPU's {key} can't be {value!r}. Describe it like {_EXAMPLE}.")


def _bytes_in(text: str) -> int:
    size = parse_size(text)
    return size.amount if size.unit == "bytes" else 0
