"""DRAM as pinned host memory and SSD as a file."""

import errno
import mmap
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvtune.errors import MissingResourceError
from kvtune.traces.tree import Int64s

PROBE_BYTES = mmap.PAGESIZE  # the least that can be read around the page cache

_READ_THREADS = 8


class LowerTier(ABC):
    """Knows every block that it holds, but has bytes only for the `stored` ones.

    Those are the blocks that the window will read. They lie in block order, so that a prompt's
    neighbours can be copied as one chunk.
    """

    def __init__(self, stored: Int64s, blocks: int, page_bytes: int, row_bytes: int) -> None:
        self.stored = stored
        self.page_bytes = page_bytes
        self.row_bytes = row_bytes
        self.held = np.zeros(blocks, np.bool_)

    def holds(self, blocks: Int64s) -> NDArray[np.bool_]:
        return self.held[blocks]

    def chunks_of(self, blocks: Int64s, chunk_pages: int) -> list[range]:
        """Split `blocks` into stretches of adjacent rows, of at most `chunk_pages` each."""
        rows = np.searchsorted(self.stored, blocks).clip(max=len(self.stored) - 1)
        stretches = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else []
        return [
            range(start, min(start + chunk_pages, stretch[-1] + 1))
            for stretch in stretches
            for start in stretch[::chunk_pages]
        ]

    def read(self, blocks: Int64s) -> Tensor:
        return torch.cat(self.fetch(self.chunks_of(blocks, len(blocks))))[:, : self.page_bytes]

    @abstractmethod
    def fetch(self, chunks: Sequence[range]) -> list[Tensor]:
        """Return each chunk's rows in host memory, valid until the next call."""

    @abstractmethod
    def write(self, blocks: Int64s, pages: Tensor) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Give back what the garbage collector wouldn't."""


class HostTier(LowerTier):
    def __init__(self, stored: Int64s, blocks: int, page_bytes: int, pinned: bool) -> None:
        super().__init__(stored, blocks, page_bytes, page_bytes)
        self.rows = torch.zeros(len(stored), page_bytes, dtype=torch.uint8, pin_memory=pinned)

    def fetch(self, chunks: Sequence[range]) -> list[Tensor]:
        return [self.rows[chunk.start : chunk.stop] for chunk in chunks]

    def write(self, blocks: Int64s, pages: Tensor) -> None:
        self.rows[torch.as_tensor(np.searchsorted(self.stored, blocks))] = pages.cpu()


class FileTier(LowerTier):
    """Reads and writes around the page cache where the file system allows it."""

    def __init__(
        self,
        stored: Int64s,
        blocks: int,
        page_bytes: int,
        pinned: bool,
        folder: Path,
        most_read_pages: int,
    ) -> None:
        super().__init__(stored, blocks, page_bytes, file_row_bytes(page_bytes))
        size_bytes = most_read_pages * self.row_bytes
        memory = torch.zeros(size_bytes + mmap.PAGESIZE, dtype=torch.uint8, pin_memory=pinned)
        aligned = memory[-memory.data_ptr() % mmap.PAGESIZE :][:size_bytes]
        self._buffer = aligned.view(most_read_pages, self.row_bytes)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._file.truncate(len(stored) * self.row_bytes)
        self._readers = ThreadPoolExecutor(_READ_THREADS)
        self.bypasses_page_cache = _go_direct(self._file.fileno()) and not _is_in_memory(folder)

    def fetch(self, chunks: Sequence[range]) -> list[Tensor]:
        targets = self._targets(chunks)
        list(self._readers.map(partial(self._transfer, os.preadv), chunks, targets))
        return targets

    def probe(self, chunks: Sequence[range]) -> None:
        """Read only the start of each chunk. That overwrites what `fetch` returned."""
        starts = [target[:1, :PROBE_BYTES] for target in self._targets(chunks)]
        list(self._readers.map(partial(self._transfer, os.preadv), chunks, starts))

    def write(self, blocks: Int64s, pages: Tensor) -> None:
        self._buffer[: len(blocks), : self.page_bytes] = pages
        chunks = self.chunks_of(blocks, len(blocks))
        for chunk, source in zip(chunks, self._targets(chunks), strict=True):
            self._transfer(os.pwritev, chunk, source)

    def _transfer(self, move: Callable[..., int], chunk: range, rows: Tensor) -> None:
        rest, offset = rows.flatten().numpy().data, chunk.start * self.row_bytes
        try:
            while rest:
                moved = move(self._file.fileno(), [rest], offset)
                if not moved:
                    raise OSError(errno.EIO, "it ends early")
                rest, offset = rest[moved:], offset + moved
        except OSError as error:
            raise MissingResourceError(
                f"the file that stands for the SSD failed: {error.strerror}. "
                "Free some space, or name another --ssd-folder."
            ) from None

    def close(self) -> None:
        self._readers.shutdown()
        self._file.close()

    def _targets(self, chunks: Sequence[range]) -> list[Tensor]:
        lengths = [len(chunk) for chunk in chunks]
        return list(self._buffer[: sum(lengths)].split(lengths))


def file_row_bytes(page_bytes: int) -> int:
    return -(-page_bytes // mmap.PAGESIZE) * mmap.PAGESIZE


def _go_direct(descriptor: int) -> bool:
    with suppress(ImportError, AttributeError, OSError):
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_DIRECT)
        return True
    return False


def _is_in_memory(folder: Path) -> bool:
    """tmpfs accepts direct reads, and serves them from memory all the same."""
    with suppress(OSError):
        mounts = [line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines()]
        around = [(point, kind) for point, kind in mounts if folder.resolve().is_relative_to(point)]
        return bool(around) and max(around[::-1], key=lambda mount: len(mount[0]))[1] == "tmpfs"
    return False
