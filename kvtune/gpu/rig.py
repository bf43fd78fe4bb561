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
from kvtune.gpu.running_request import Machine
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
    """Arms with the same size of block take turns in one pool. Each has its own lower tiers."""

    shapes: dict[int, Shape]  # by the tokens of a block. They differ only in pages and masks
    device: torch.device
    arms: Sequence[tuple[Plan, Recording]]
    ssd_folder: Path

    @contextmanager
    def allocate(self) -> Iterator[list[tuple[Machine, Memory]]]:
        self._check_room()
        device = self.device
        back_end = "plain" if device.type == "cpu" else "kernels"
        attention = import_module(f"kvtune.gpu.attention.{back_end}")
        with ExitStack() as stack, torch.inference_mode():
            try:
                decoder = Decoder(self._shape(self.arms[0][1]), device)
                pools: dict[int, PagePool] = {}
                rigged = []
                for plan, recording in self.arms:
                    shape, trace = self._shape(recording), recording.trace
                    if trace.block_tokens not in pools:
                        pages = self._pool_pages(trace.block_tokens)
                        pools[trace.block_tokens] = PagePool(
                            shape, pages, trace.unique_blocks, device
                        )
                    pool, contents = pools[trace.block_tokens], Contents(shape, device)
                    lower = [self._tier(name, recording, stack) for name in plan.names[1:]]
                    machine = Machine(shape, pool.pages, contents, decoder, attention)
                    rigged.append((machine, Memory(pool, lower, contents)))
                yield rigged
            except torch.OutOfMemoryError:
                raise MissingResourceError(
                    "the GPU ran out of memory. Free it, or use fewer --layers."
                ) from None

    def _tier(self, name: str, recording: Recording, stack: ExitStack) -> LowerTier:
        page = page_bytes(self._shape(recording))
        common = (_stored_blocks(recording), recording.trace.unique_blocks, page)
        pinned = self.device.type == "cuda"
        try:
            if name != Medium.SSD:
                return HostTier(*common, pinned)
            tier = FileTier(*common, pinned, self.ssd_folder, self._buffer_pages(recording))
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

    def _shape(self, recording: Recording) -> Shape:
        return self.shapes[recording.trace.block_tokens]

    def _buffer_pages(self, recording: Recording) -> int:
        batch = batch_pages(page_bytes(self._shape(recording)))
        return max(_longest_prompt_pages(recording), batch)

    def _pool_pages(self, block_tokens: int) -> int:
        return max(
            min(each.capacity_blocks, each.trace.unique_blocks) + _longest_prompt_pages(each)
            for _, each in self.arms
            if each.trace.block_tokens == block_tokens
        )

    def _check_room(self) -> None:
        shape = self._shape(self.arms[0][1])
        device_bytes = shape.layers * layer_weights(shape) * getattr(torch, shape.dtype).itemsize
        device_bytes += sum(self._pool_pages(n) * page_bytes(s) for n, s in self.shapes.items())
        host_bytes = disk_bytes = buffer_bytes = 0
        for plan, recording in self.arms:
            stored, page = len(_stored_blocks(recording)), page_bytes(self._shape(recording))
            buffer_pages, has_ssd = self._buffer_pages(recording), Medium.SSD in plan.names
            buffer_bytes = max(buffer_bytes, buffer_pages * page)
            host_bytes += _pinned(stored * page) * (Medium.DRAM in plan.names)
            host_bytes += _pinned(buffer_pages * file_row_bytes(page)) * has_ssd
            disk_bytes += stored * file_row_bytes(page) * has_ssd
        device_bytes += buffer_bytes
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


def _longest_prompt_pages(recording: Recording) -> int:
    return max(len(step.prompt) for step in recording.steps) + PRIVATE_PAGES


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
