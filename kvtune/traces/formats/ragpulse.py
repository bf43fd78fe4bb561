"""RAGPulse: prompts as segments of any length, which tables beside the trace give."""

import struct
from typing import NamedTuple

from kvtune.errors import InputError
from kvtune.records.choices import IdScope
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.id_reader import IdReader, nested
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.io.block_ids import ID_BYTES
from kvtune.traces.io.fields import BadRecordError, Fields, show
from kvtune.traces.options import ReadOptions
from kvtune.traces.texts import DOCUMENT, Passage
from kvtune.traces.trace import Trace

_PROMPT_ORDER = ("sys_prompt", "passages_ids", "history", "web_search", "user_input")
_TABLE_KEYS = ("sys_prompt_id", "passage_id", "history_id", "web_search_id", "user_input_id")


class _Row(NamedTuple):
    source_name: str
    line: int
    request: Request  # its packed ids are those of segments


class RagPulseReader(IdReader):
    default_block_tokens = 16
    default_time_unit = "s"
    default_id_scope = IdScope.SHARED

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self.id_scope = IdScope.SHARED  # the tables hold for every file
        self._rows: list[_Row] = []
        self._table_rows = 0
        self._segment_tokens: dict[bytes, int] = {}

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        is_table = "token_length" in first and any(key in first for key in _TABLE_KEYS)
        return is_table or isinstance(first.get("hash_ids"), dict)

    @property
    def entries_read(self) -> int:
        return len(self._rows) + self._table_rows

    def add_record(self, fields: Fields) -> None:
        if table_key := next((key for key in _TABLE_KEYS if key in fields), None):
            self._add_length(fields, table_key)
            return
        fields.require("hash_ids")
        parts = nested(fields, "hash_ids")
        if unknown := [name for name in parts.names() if name not in _PROMPT_ORDER]:
            raise BadRecordError(f"hash_ids has {show(unknown[0])}, which has no place in a prompt")
        segments = [raw for name in _PROMPT_ORDER if name in parts for raw in parts.array(name)]
        request = Request(
            input_tokens=fields.count("input_length"),
            output_tokens=fields.count("output_length"),
            block_tokens=self.options.block_tokens or self.default_block_tokens,
            packed_ids=self.packer.pack(segments),
            conversation=fields.label("session_id"),
            salt=salt_of(fields),
            arrival_ns=self.clock.read_ns(fields, "timestamp"),  # last: it settles the unit
        )
        self._rows.append(_Row(self._source_name, self._line, request))
        self.note_order(request.arrival_ns)

    def finish(self) -> Trace:
        if bool(self._rows) != bool(self._segment_tokens) and not self._first_fault:
            lacking = "tables of segment lengths" if self._rows else "trace, 0_trace.jsonl"
            raise InputError(
                f"{self._source_name}: is part of RAGPulse, and can't be read without its "
                f"{lacking}. Name the folder that holds all six files."
            )
        for source_name, line, request in self._rows:
            self._source_name, self._line = source_name, line
            try:
                blocks = self._as_blocks(request)
                passages = self._passages(request) if self.builder.content else ()
                self.builder.add(request._replace(packed_ids=blocks, passages=passages))
            except BadRecordError as error:
                self.reject(error)
        return super().finish()

    def describe(self) -> None:
        super().describe()
        self.settings["segment_order"] = ", ".join(_PROMPT_ORDER)
        self.warn(
            "segment_order_assumed",
            "RAGPulse doesn't say how a prompt is put together. Its segments were laid out as "
            f"{', '.join(_PROMPT_ORDER)}, and then the tokens that none of them covers; prefix "
            "reuse depends on that order.",
        )

    def _add_length(self, fields: Fields, key: str) -> None:
        segment, tokens = self.packer.pack([fields.get(key)]), fields.count("token_length")
        if self._segment_tokens.setdefault(segment, tokens) != tokens:
            raise BadRecordError(f"this {key} was given before, with another token_length")
        self._table_rows += 1

    def _passages(self, request: Request) -> list[Passage]:
        packed = request.packed_ids or b""
        segments = [packed[at : at + ID_BYTES] for at in range(0, len(packed), ID_BYTES)]
        sizes = [(segment.hex(), self._segment_tokens[segment]) for segment in segments]
        sizes.append(
            (f"the rest of line {self._line}", request.input_tokens - sum(n for _, n in sizes))
        )
        return [Passage(DOCUMENT, "", name, tokens=tokens) for name, tokens in sizes if tokens]

    def _as_blocks(self, request: Request) -> bytes:
        """Name each block after the segments that start in it; its prefix tells the rest."""
        segments, block_tokens = request.packed_ids or b"", request.block_tokens
        starting: dict[int, bytes] = {}
        position = 0
        for at in range(0, len(segments), ID_BYTES):
            segment = segments[at : at + ID_BYTES]
            if (tokens := self._segment_tokens.get(segment)) is None:
                raise BadRecordError(
                    f"segment {at // ID_BYTES + 1} of the prompt is in no table of lengths",
                    "Give the folder with all five tables",
                )
            if tokens:
                block = position // block_tokens
                starting[block] = starting.get(block, b"") + segment
            position += tokens
        if position > request.input_tokens:
            raise BadRecordError(
                f"input_length is {request.input_tokens:,}, but its segments have {position:,}"
            )
        # One block more than the full ones, where the uncovered tokens may start.
        blocks = bytearray((request.input_tokens // block_tokens + 1) * ID_BYTES)
        for block, names in starting.items():
            struct.pack_into("n", blocks, block * ID_BYTES, hash(names))
        uncovered_at = position // block_tokens * ID_BYTES
        blocks[uncovered_at : uncovered_at + ID_BYTES] = self.packer.invent()
        return bytes(blocks)


READER = RagPulseReader
