"""Checks that a replay fits this machine, and only then allocates it."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from kvtune.cache.plan import Plan
from kvtune.errors import InputError, MissingResourceError
from kvtune.gpu.attention.limits import FIRST_FP8_CAPABILITY
from kvtune.gpu.decoder import Decoder, layer_weights
from kvtune.gpu.lower_tiers import FileTier, HostTier, LowerTier, file_row_bytes
from kvtune.gpu.memory import Memory, batch_pages
from kvtune.gpu.pages import Contents, page_bytes
from kvtune.gpu.pool import PagePool
from kvtune.gpu.recording import Recording
from kvtune.gpu.sequence import Machine
from kvtune.gpu.server import PRIVATE_PAGES
from kvtune.gpu.shape import Shape
from kvtune.records.media import Medium
from kvtune.traces.tree import Int64s
from kvtune.units import GIB, format_bytes

_GPU_WORKSPACE_BYTES = 6 * GIB  # activations of a prefill chunk, and the dense reference


def open_device(name: str, kv_dtype: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise MissingResourceError(
            "torch finds no GPU. Run this where there is one and torch is a CUDA build, "
            "or use --device cpu to check the hits without timing a GPU."
        )
    if kv_dtype == "fp8" and torch.cuda.get_device_capability() < FIRST_FP8_CAPABILITY:
        raise MissingResourceError(
            f"{torch.cuda.get_device_name()} has no fp8. Use an L40S, an H100 or a later GPU."
        )
    return torch.device("cuda")


@dataclass(frozen=True)
class Rig:
    """The arms take turns in one pool, and have lower tiers of their own."""

    shape: Shape
    device: torch.device
    arms: Sequence[tuple[Plan, Recording]]
    unique_blocks: int
    ssd_folder: Path

    @contextmanager
    def allocate(self) -> Iterator[tuple[Machine, list[Memory]]]:
        self._check_room()
        shape, device = self.shape, self.device
        back_end = "plain" if device.type == "cpu" else "kernels"
        attention = import_module(f"kvtune.gpu.attention.{back_end}")
        with ExitStack() as stack, torch.inference_mode():
            try:
                pool = PagePool(shape, self._pool_pages, self.unique_blocks, device)
                contents = Contents(shape, device)
                machine = Machine(shape, pool.pages, contents, Decoder(shape, device), attention)
                memories = []
                for plan, recording in self.arms:
                    lower = [self._tier(name, recording, stack) for name in plan.names[1:]]
                    memories.append(Memory(pool, lower, contents))
                yield machine, memories
            except torch.OutOfMemoryError:
                raise MissingResourceError(
                    "the GPU ran out of memory. Free it, or use fewer --layers."
                ) from None

    def _tier(self, name: str, recording: Recording, stack: ExitStack) -> LowerTier:
        common = (_stored_blocks(recording), self.unique_blocks, page_bytes(self.shape))
        pinned = self.device.type == "cuda"
        try:
            if name != Medium.SSD:
                return HostTier(*common, pinned)
            tier = FileTier(*common, pinned, self.ssd_folder, self._buffer_pages)
        except OSError as error:
            raise InputError(
                f"--ssd-folder {self.ssd_folder}: {error.strerror}. Name a folder on the SSD."
            ) from None
        except RuntimeError as error:
            raise MissingResourceError(
                "host memory for the lower tiers was refused. Use fewer --requests."
            ) from error
        stack.callback(tier.close)
        return tier

    @property
    def _longest_prompt_pages(self) -> int:
        return max(len(step.prompt) for step in self.arms[0][1].steps) + PRIVATE_PAGES

    @property
    def _buffer_pages(self) -> int:
        return max(self._longest_prompt_pages, batch_pages(page_bytes(self.shape)))

    @property
    def _pool_pages(self) -> int:
        capacity = max(plan.tiers[0].capacity_blocks for plan, _ in self.arms)
        return min(capacity, self.unique_blocks) + self._longest_prompt_pages

    def _check_room(self) -> None:
        page, shape = page_bytes(self.shape), self.shape
        device_bytes = (self._pool_pages + self._buffer_pages) * page
        device_bytes += shape.layers * layer_weights(shape) * getattr(torch, shape.dtype).itemsize
        host_bytes = disk_bytes = 0
        for plan, recording in self.arms:
            stored = len(_stored_blocks(recording))
            host_bytes += _pinned(stored * page) * (Medium.DRAM in plan.names)
            host_bytes += _pinned(self._buffer_pages * file_row_bytes(page)) * (
                Medium.SSD in plan.names
            )
            disk_bytes += stored * file_row_bytes(page) * (Medium.SSD in plan.names)
        if self.device.type == "cuda":
            free_bytes = torch.cuda.mem_get_info()[0]
            _require("GPU memory", device_bytes + _GPU_WORKSPACE_BYTES, free_bytes, "--layers")
        else:
            host_bytes += device_bytes
        _require("host memory", host_bytes, available_host_bytes(), "--requests or --layers")
        if disk_bytes:
            free_bytes = shutil.disk_usage(self.ssd_folder).free
            _require(f"space in {self.ssd_folder}", disk_bytes, free_bytes, "--requests")


def available_host_bytes() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        meminfo = Path("/proc/meminfo").read_text()
        limits.append(int(meminfo.partition("MemAvailable:")[2].split()[0]) * 1024)
    with suppress(OSError, ValueError):  # a container's limit, or the word "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def _pinned(size_bytes: int) -> int:
    """torch rounds pinned memory up to a power of two."""
    return 1 << size_bytes.bit_length()


def _stored_blocks(recording: Recording) -> Int64s:
    """What any lower tier will serve: one may have to pass it on to the other."""
    levels = range(1, len(recording.held_at_start))
    return np.unique(np.concatenate([np.empty(0, np.int64), *map(recording.hit_blocks, levels)]))


def _require(resource: str, needed_bytes: int, free_bytes: int, options: str) -> None:
    if needed_bytes > free_bytes:
        raise MissingResourceError(
            f"the replay needs {format_bytes(needed_bytes)} of {resource}, and "
            f"{format_bytes(free_bytes)} is free. Use fewer {options}, or a larger machine."
        )
