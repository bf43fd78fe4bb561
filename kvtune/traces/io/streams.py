"""Turn the bytes of a file or a pipe into plain UTF-8, without seeking."""

import codecs
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, TypeVar

import zstandard

from kvtune.errors import InputError

T = TypeVar("T")
Chunks = Iterator[bytes]

BATCH_BYTES = 2**20  # of rows that are read as columns

_GZIP = re.compile(rb"\x1f\x8b")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # a frame, or a skippable one
_FEED_BYTES = 4096  # zstd has no cap on output, and can expand its input 32,000 times


def in_batches(entries: Iterable[T], size_bytes: Callable[[T], int]) -> Iterator[list[T]]:
    batch, batch_bytes = [], 0
    for entry in entries:
        batch.append(entry)
        batch_bytes += size_bytes(entry)
        if batch_bytes >= BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def peek(chunks: Chunks, size: int) -> tuple[bytes, Chunks]:
    """Return up to `size` leading bytes, and the whole stream again."""
    taken = bytearray()
    while len(taken) < size and (chunk := next(chunks, None)) is not None:
        taken += chunk
    return bytes(taken[:size]), chain([bytes(taken)], chunks)


def decompressed(chunks: Chunks, name: str) -> Chunks:
    magic, chunks = peek(chunks, 4)
    if _GZIP.match(magic):
        return _frames(chunks, lambda: zlib.decompressobj(wbits=31), name, "gzip")
    if _ZSTD.match(magic):
        decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)
        return _frames(chunks, decompressor.decompressobj, name, "zstd")
    return chunks


def as_utf8(chunks: Chunks) -> Chunks:
    """Drop a byte-order mark, and convert UTF-16 and UTF-32."""
    start, chunks = peek(chunks, 4)
    encoding = json.detect_encoding(start)
    is_binary = start.lstrip(b"\0") < b"\t"  # lcp's first bytes would pass for UTF-32
    if is_binary or encoding.startswith("utf-8"):
        return chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
    # Damage stays visible, so that the record which holds it is the one refused.
    return map(str.encode, codecs.iterdecode(chunks, encoding, "backslashreplace"))


def as_file(chunks: Chunks) -> io.BufferedReader:
    return io.BufferedReader(_ChunkFile(chunks), buffer_size=2**18)


def _frames(chunks: Chunks, new_frame: Callable[[], Any], name: str, kind: str) -> Chunks:
    # The libraries' file readers can end quietly inside a frame, so frames are followed here.
    frame = None
    try:
        for chunk in chunks:
            for start in range(0, len(chunk), _FEED_BYTES):
                piece = chunk[start : start + _FEED_BYTES]
                while piece if frame else piece.strip(b"\0"):  # zeros may pad the last frame
                    frame = frame or new_frame()
                    yield frame.decompress(piece)
                    piece, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    except (zlib.error, zstandard.ZstdError) as error:
        raise InputError(
            f"{name}: the {kind} data is damaged ({error}). Copy or download the file again."
        ) from error
    if frame:
        raise InputError(
            f"{name}: the {kind} data is truncated. "
            "Copy or download the file again, or wait until its writer has finished."
        )


class _ChunkFile(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size] = rest[:size]
        self._rest = rest[size:]
        return size
