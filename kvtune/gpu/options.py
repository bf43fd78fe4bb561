"""The choices of `validate`. Importing them needs no torch."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from kvtune.errors import InputError


class Device(StrEnum):
    CUDA = "cuda"
    CPU = "cpu"


class ClockKind(StrEnum):
    TIME = "time"  # CUDA events, or wall time on a CPU
    WORK = "work"  # the work that ran, priced by the cost model


@dataclass(frozen=True)
class ValidateOptions:
    device: Device = Device.CUDA
    clock: ClockKind | None = None
    requests: int | None = None
    start_ratio: float | None = None
    repeats: int = 3
    layers: int | None = None
    ssd_folder: Path = Path()

    def __post_init__(self) -> None:
        if not self.ssd_folder.is_dir():
            raise InputError(
                f"--ssd-folder {self.ssd_folder}: no such folder. Name one on the SSD."
            )

    @property
    def counts_work(self) -> bool:
        return self.clock is ClockKind.WORK or (self.clock is None and self.device is Device.CPU)
