"""Find the files that a user named, and open each as a stream of plain bytes."""

import re
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from kvtune.errors import InputError
from kvtune.traces.fields import Fields
from kvtune.traces.json_records import Record, json_records
from kvtune.traces.streams import Chunks, as_file, as_utf8, decompressed, peek

_HEAD_BYTES = 2**16
_READ_BYTES = 2**18
_SAMPLED_RECORDS = 100
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_OTHER_ARCHIVES = {
    "zip": re.compile(rb"PK\x03\x04"),
    "xz": re.compile(rb"\xfd7zXZ\0"),
    "bzip2": re.compile(rb"BZh[1-9]1AY"),
    "tar": re.compile(rb".{257}ustar(?:\0|  \0)", re.DOTALL),
}


class Location(NamedTuple):
    """Where some input is. Standard input has no path, and a pipe has no size."""

    path: Path | None
    size_bytes: int | None
    in_folder: bool = False

    @property
    def name(self) -> str:
        return "standard input" if self.path is None else printable(self.path)


class Source:
    """One open input, decompressed and in UTF-8. Looking at its start consumes nothing."""

    def __init__(self, name: str, chunks: Chunks) -> None:
        self.name = name
        self.head, chunks = peek(as_utf8(decompressed(chunks, name), name), _HEAD_BYTES)
        self.stream = as_file(chunks)
        self._sampled: list[Record] = []

    @cached_property
    def first_object(self) -> Fields | None:
        """The first sound JSON record, if there is one near the start."""
        if b"{" not in self.head and self.head.strip():
            return None
        for record in islice(self._records, _SAMPLED_RECORDS):
            self._sampled.append(record)
            if isinstance(record.content, Fields):
                return record.content
        return None

    def records(self) -> Iterator[Record]:
        return chain(self._sampled, self._records)

    def is_one_object(self) -> bool:
        """Tell whether the input is a single sound JSON object."""
        if self.first_object is None:
            return False
        self._sampled.extend(islice(self._records, 1))
        return len(self._sampled) == 1

    def check_readable(self) -> None:
        """Refuse by name what is often mistaken for a trace."""
        if self.head.startswith(_LFS_POINTER):
            raise InputError(
                f"{self.name}: is a Git LFS pointer, not the data. "
                "Run `git lfs pull` in its repository."
            )
        for kind, signature in _OTHER_ARCHIVES.items():
            if signature.match(self.head):
                raise InputError(
                    f"{self.name}: is a {kind} archive. Unpack it; only gzip and zstd are read."
                )
        if len(self.head) < _HEAD_BYTES and not self.head.strip():
            raise InputError(f"{self.name}: is empty. Give a trace with at least one request.")

    @cached_property
    def _records(self) -> Iterator[Record]:
        return json_records(self.stream, self.head, self.name)


def locate(sources: Sequence[str | Path]) -> tuple[list[Location], list[str]]:
    """Return the inputs in reading order, and the names of folder entries that aren't inputs."""
    locations: list[Location] = []
    passed_over: list[str] = []
    for source in sources:
        if source == "":
            raise InputError("the name of a trace is empty. Give a file, a folder or -.")
        if str(source) == "-":
            locations.append(Location(None, None))
            continue
        path = Path(source)
        with _reading(printable(path)):
            status = path.stat()
            if not S_ISDIR(status.st_mode):
                size_bytes = status.st_size if S_ISREG(status.st_mode) else None
                locations.append(Location(path, size_bytes))
                continue
            entries = sorted(path.iterdir(), key=lambda entry: entry.name)
        for entry in entries:
            with _reading(printable(entry)):
                if entry.name.startswith(".") or not S_ISREG((status := entry.stat()).st_mode):
                    passed_over.append(printable(entry))
                else:
                    locations.append(Location(entry, status.st_size, in_folder=True))
    return locations, passed_over


@contextmanager
def open_source(location: Location, on_bytes: Callable[[int], None]) -> Iterator[Source]:
    """Open an input. `on_bytes` hears of each read, in bytes before decompression."""
    with closing(_raw_chunks(location, on_bytes)) as chunks:
        yield Source(location.name, chunks)


def printable(path: str | Path) -> str:
    """Escape what a terminal would act on, and bytes that JSON can't carry."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(path))


def _raw_chunks(
    location: Location, on_bytes: Callable[[int], None]
) -> Generator[bytes, None, None]:
    path = location.path
    if path is None and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("standard input: nothing is piped in. Pipe a trace in, or name a file.")
    with _reading(location.name):
        opened = nullcontext(sys.stdin.buffer) if path is None else path.open("rb")
    with opened as file:
        while True:
            with _reading(location.name):
                chunk = file.read(_READ_BYTES)
            if not chunk:
                return
            on_bytes(len(chunk))
            yield chunk


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file or folder. Check the path.") from error
    except OSError as error:
        raise InputError(
            f"{name}: can't be read: {error.strerror or error}. Check the path and its permissions."
        ) from error
