"""libCacheSim's `lcp`: the rows of its Bailian extension, in binary."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kvtune.errors import InputError
from kvtune.traces.columns import Ids
from kvtune.traces.formats.bailian import BailianReader
from kvtune.traces.io.integer_lists import as_lists
from kvtune.traces.io.rows import Column, Rows
from kvtune.traces.io.sources import Source
from kvtune.traces.io.streams import in_batches
from kvtune.traces.io.times import Clock
from kvtune.traces.limits import MAX_BLOCK_TOKENS, MAX_RECORD_BYTES
from kvtune.traces.options import ReadOptions

_MAGIC = struct.pack("<Q", 0x6C63700000000001)
_VERSION = 1
_HEADER_BYTES = 8192
_COUNTS = struct.Struct("<8xQ11q")
_REQUEST = struct.Struct("<5q3I4i")
_BLOCK_ENTRY = np.dtype([("id", "<u8"), ("next_access", "<i8")])
_MAX_TYPES = 32
_TYPE_NAME_BYTES = 32
_ABSENT = -1


class _Header(NamedTuple):
    version: int
    stat_version: int
    requests: int
    block_entries: int
    unique_blocks: int
    sessions: int
    users: int
    longest_blocks: int
    first_completion_us: int
    last_completion_us: int
    block_tokens: int
    types: int


class _Row(NamedTuple):
    arrival_us: int
    completion_us: int
    chat: int
    parent_chat: int
    next_of_session: int
    session: int  # from 1, or 0 for none
    user: int  # likewise
    blocks: int
    input_tokens: int
    output_tokens: int
    turn: int
    type: int


class LcpReader(BailianReader):
    default_time_unit = "us"
    place_unit = "request"

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self.clock = Clock("us", "us")  # the format fixes it, whatever --time-unit says

    @staticmethod
    def recognizes(source: Source) -> bool:
        return source.head.startswith(_MAGIC)

    def read(self, source: Source) -> None:
        self.read_rows(source.name, _batches(source))


def _batches(source: Source) -> Iterator[Rows]:
    header, type_names = _header(source)
    number = 1
    for batch in in_batches(
        _requests(source, header), lambda entry: _REQUEST.size + entry[1].nbytes
    ):
        columns = _columns(batch, header.block_tokens, type_names)
        yield Rows(np.arange(number, number + len(batch)), columns)
        number += len(batch)


def _requests(source: Source, header: _Header) -> Iterator[tuple[_Row, Ids]]:
    """A request's place in the file follows from the length of the one before."""
    block_entries = 0
    for number in range(1, header.requests + 1):
        place = f"{source.name}, request {number}"
        row = _Row(*_REQUEST.unpack(_take(source, _REQUEST.size, place)))
        size_bytes = row.blocks * _BLOCK_ENTRY.itemsize
        if (
            row.blocks > header.longest_blocks
            or size_bytes > MAX_RECORD_BYTES
            or row.session > header.sessions
            or row.user > header.users
            or not _ABSENT <= row.type < header.types
            or row.arrival_us < 0
        ):
            raise _damaged(place, "its counts or times are outside what the header allows")
        ids = np.frombuffer(_take(source, size_bytes, place), _BLOCK_ENTRY)["id"].copy()
        if row.blocks and not 1 <= int(ids.min()) <= int(ids.max()) <= header.unique_blocks:
            raise _damaged(place, "a block id is outside the range that the header gives")
        block_entries += row.blocks
        yield row, ids
    if source.stream.read(1) or block_entries != header.block_entries:
        raise _damaged(source.name, "it holds other numbers of requests or blocks than it declares")


def _header(source: Source) -> tuple[_Header, list[str]]:
    if not source.head.startswith(_MAGIC):
        raise InputError(f"{source.name}: doesn't start like an lcp file. Check the file.")
    raw = _take(source, _HEADER_BYTES, source.name)
    header = _Header(*_COUNTS.unpack_from(raw))
    if header.version != _VERSION:
        raise InputError(
            f"{source.name}: is lcp version {header.version}, and kvtune reads version {_VERSION}. "
            "Give the JSONL that it was converted from."
        )
    if not raw.endswith(_MAGIC):
        raise _damaged(source.name, "its header lacks the closing mark")
    if not (1 <= header.block_tokens <= MAX_BLOCK_TOKENS and 0 <= header.types <= _MAX_TYPES):
        raise InputError(
            f"{source.name}: the lcp header is damaged, or has the earlier layout without users "
            "and arrival times. Convert the trace again, or give its JSONL."
        )
    names = np.frombuffer(raw, f"S{_TYPE_NAME_BYTES}", header.types, _COUNTS.size).tolist()
    return header, [name.partition(b"\0")[0].decode(errors="replace") for name in names]


def _columns(
    batch: list[tuple[_Row, Ids]], block_tokens: int, type_names: list[str]
) -> dict[str, Column]:
    rows, ids = [row for row, _ in batch], [ids for _, ids in batch]
    return {
        "timestamp_arrival": [row.arrival_us for row in rows],
        "timestamp": [row.completion_us for row in rows],
        "chat_id": [row.chat for row in rows],
        "parent_chat_id": [row.parent_chat for row in rows],
        "session_id": [row.session or None for row in rows],
        "user_id": [row.user or None for row in rows],
        "block_size": [block_tokens] * len(rows),
        "input_length": [
            row.blocks * block_tokens if row.input_tokens == _ABSENT else row.input_tokens
            for row in rows
        ],
        "output_length": [
            None if row.output_tokens == _ABSENT else row.output_tokens for row in rows
        ],
        "type": [None if row.type == _ABSENT else type_names[row.type] for row in rows],
        "hash_ids": as_lists(np.concatenate(ids), np.cumsum([row.blocks for row in rows])),
    }


def _take(source: Source, size_bytes: int, place: str) -> bytes:
    data = source.stream.read(size_bytes)
    if len(data) < size_bytes:
        raise InputError(f"{place}: the lcp file is truncated. Copy or download it again.")
    return data


def _damaged(place: str, sign: str) -> InputError:
    return InputError(f"{place}: the lcp file is damaged: {sign}. Copy or convert it again.")


READER = LcpReader
