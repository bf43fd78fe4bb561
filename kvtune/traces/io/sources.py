"""Open a file or a pipe as a stream of plain bytes, and tell what it starts with."""

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from kvtune.errors import InputError, MissingResourceError
from kvtune.traces.io.fields import Fields
from kvtune.traces.io.json_records import INDENTED_OBJECT, JsonRecords, Record
from kvtune.traces.io.json_rows import json_rows
from kvtune.traces.io.locations import Location, reading
from kvtune.traces.io.rows import Rows
from kvtune.traces.io.streams import Chunks, as_file, as_utf8, decompressed, peek

_HEAD_BYTES = 2**16
_READ_BYTES = 2**18
_SAMPLED_RECORDS = 100
_JSON_START = re.compile(rb"\s*(?:\{|\[(?![A-Za-z])|\Z)")  # a CSV's title may be in brackets
_JSON_LINE = re.compile(rb'^[ \t]*\{[ \t]*"[^"]', re.MULTILINE)  # a CSV would double the quote
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_OTHER_ARCHIVES = {
    "zip": re.compile(rb"PK\x03\x04"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bzip2": re.compile(rb"BZh[1-9]1AY"),
    "tar": re.compile(rb".{257}ustar(?:\0|  \0)", re.DOTALL),
}


class Source:
    """One open input, decompressed and in UTF-8. Looking at its start consumes nothing."""

    def __init__(
        self, name: str, chunks: Chunks, reopen: Callable[[], BinaryIO] | None = None
    ) -> None:
        raw_head, chunks = peek(chunks, _HEAD_BYTES)
        self.name = name
        self.head, chunks = peek(as_utf8(decompressed(chunks, name)), _HEAD_BYTES)
        self.stream = as_file(chunks)
        self.is_json = bool(
            _JSON_START.match(self.head)
            or _JSON_LINE.search(self.head)
            or INDENTED_OBJECT.search(self.head)
        )
        self._reopen = reopen if raw_head == self.head else None
        self._opened = ExitStack()

    @cached_property
    def random_access(self) -> BinaryIO:
        """The content as a file that can seek. A pipe or an archive is copied to disk for it."""
        if self._reopen:
            with reading(self.name):
                return self._opened.enter_context(self._reopen())
        try:
            spool = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self.stream, spool)
            spool.seek(0)
        except OSError as error:
            raise MissingResourceError(
                f"{self.name}: can't be copied to a temporary file: {error.strerror or error}. "
                "Give it as a plain file, or set TMPDIR to a folder with room."
            ) from error
        return spool

    def close(self) -> None:
        with suppress(OSError):  # a copy that failed on a full disk fails again here
            self._opened.close()

    @cached_property
    def first_object(self) -> Fields | None:
        """The first sound JSON record, if there is one near the start."""
        if not self.is_json or (b"{" not in self.head and self.head.strip()):
            return None
        for count in range(1, _SAMPLED_RECORDS + 1):
            sample = self.sample(count)
            if sample and isinstance(sample[-1].content, Fields):
                return sample[-1].content
        return None

    def records(self) -> Iterator[Record]:
        return iter(self._records)

    def rows(self) -> Iterator[Rows]:
        """Yield the JSON records in batches, as columns."""
        return json_rows(self._records.batches())

    def sample(self, count: int) -> list[Record]:
        """Return the first JSON records, which `records` and `rows` will yield again."""
        return self._records.sample(count)

    def is_one_object(self) -> bool:
        """Tell whether the input is a single sound JSON object."""
        if self.first_object is None:
            return False
        return len(self.sample(2)) == 1

    def is_empty(self) -> bool:
        return len(self.head) < _HEAD_BYTES and b"".join(self.head.split()) in (b"", b"[]")

    def check_readable(self) -> None:
        """Refuse by name what is often mistaken for a trace."""
        if self.head.startswith(_LFS_POINTER):
            raise InputError(
                f"{self.name}: is a Git LFS pointer, not the data. "
                "Run `git lfs pull` in its repository."
            )
        if self.name.lower().endswith((".xlsx", ".xls", ".ods")) and b"\0" in self.head:
            raise InputError(f"{self.name}: is a spreadsheet. Save it as CSV.")
        for kind, signature in _OTHER_ARCHIVES.items():
            if signature.match(self.head):
                raise InputError(
                    f"{self.name}: is a {kind} archive. Unpack it; only gzip and zstd are read."
                )

    @cached_property
    def _records(self) -> JsonRecords:
        return JsonRecords(self.stream, self.head, self.name)


@contextmanager
def open_source(location: Location, on_bytes: Callable[[int], None]) -> Iterator[Source]:
    """Open an input. `on_bytes` hears of each read, in bytes before decompression."""
    path = None if location.size_bytes is None else location.path
    reopen = (lambda: _CountedFile(path, on_bytes)) if path else None
    with (
        closing(_raw_chunks(location, on_bytes)) as chunks,
        closing(Source(location.name, chunks, reopen)) as source,
    ):
        yield source


class _CountedFile(io.FileIO):
    def __init__(self, path: Path, on_bytes: Callable[[int], None]) -> None:
        super().__init__(path)
        self._on_bytes = on_bytes

    def read(self, size: int | None = -1, /) -> bytes:
        content = super().read(size)
        self._on_bytes(len(content))
        return content


def _raw_chunks(
    location: Location, on_bytes: Callable[[int], None]
) -> Generator[bytes, None, None]:
    path = location.path
    if path is None and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("standard input: nothing is piped in. Pipe a trace in, or name a file.")
    with reading(location.name):
        opened = nullcontext(sys.stdin.buffer) if path is None else path.open("rb")
    with opened as file:
        while True:
            with reading(location.name):
                chunk = file.read(_READ_BYTES)
            if not chunk:
                return
            on_bytes(len(chunk))
            yield chunk
