"""The GPU presets."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files

from kvtune.errors import unknown_name

_MIB = 2**20


@dataclass(frozen=True)
class Gpu:
    """One card. `flops_per_s` is its dense bf16 peak."""

    name: str
    memory_bytes: int
    flops_per_s: float
    memory_bytes_per_s: float
    architecture: str = ""

    @property
    def is_amd(self) -> bool:
        return self.architecture.startswith("cdna")


def gpu_presets() -> list[Gpu]:
    tables = tomllib.loads((files("kvtune.models") / "presets/gpus.toml").read_text("utf-8"))
    return [Gpu(name, table.pop("memory_mib") * _MIB, **table) for name, table in tables.items()]


def load_gpu(name: str) -> Gpu:
    presets = {gpu.name: gpu for gpu in gpu_presets()}
    if name.lower() not in presets:
        raise unknown_name("GPU", name, presets)
    return presets[name.lower()]
