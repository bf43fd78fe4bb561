"""LMCache lookup-hash logs: one row per lookup, so a request can have several."""

from typing import NamedTuple

from kvtune.records.choices import IdScope
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.id_reader import IdReader
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.io.block_ids import ID_BYTES, check_id_count
from kvtune.traces.io.fields import Fields
from kvtune.traces.io.times import NS_PER_S
from kvtune.traces.options import ReadOptions

_LONGEST_REQUEST_NS = 3600 * NS_PER_S  # later than this, a client has used its id again


class _Lookup(NamedTuple):
    time_ns: int
    size_bytes: int
    last_id: bytes  # the hashes are chained, so it stands for the whole prompt


class LmcacheReader(IdReader):
    default_block_tokens = 256
    default_time_unit = "s"
    default_id_scope = IdScope.SHARED

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._first_lookups: dict[tuple[int, str | None, str], _Lookup] = {}

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        return "chunk_hashes" in first

    def add_record(self, fields: Fields) -> None:
        block_tokens = self.block_tokens_of(fields, "chunk_size")
        input_tokens = fields.count("seq_len")
        hashes = fields.array("chunk_hashes")
        check_id_count(len(hashes), input_tokens, block_tokens, "chunk_size" in fields)
        packed_ids = self.packer.pack(hashes)[: input_tokens // block_tokens * ID_BYTES]
        model, request_id = fields.label("model_name"), fields.label("request_id")
        salt = salt_of(fields)
        time_ns = self.clock.read_ns(fields, "timestamp")
        self.note_order(time_ns)
        if request_id is None or not self._is_repeat(model, request_id, time_ns, packed_ids):
            self.builder.add(
                Request(time_ns, input_tokens, 0, block_tokens, packed_ids, model, salt=salt)
            )

    def describe(self) -> None:
        super().describe()
        self.warn(
            "missing_output_lengths",
            "A lookup log has no output lengths, so every request was given 0. Decoding time and "
            "the memory that it takes are left out.",
        )
        self.warn(
            "salts_unlogged",
            "LMCache doesn't log cache_salt. If your requests have salts, they seem to share "
            "chunks that the server keeps apart, and reuse is overstated.",
        )
        self.warn(
            "short_prompts_unlogged",
            f"LMCache doesn't log prompts under one chunk of {self.builder.block_tokens:,} tokens, "
            "so the request rate is understated and hit ratios leave those prompts out.",
        )

    def _is_repeat(self, model: str | None, request_id: str, time_ns: int, ids: bytes) -> bool:
        """A waiting request is looked up again as it is, and a preempted one with its output."""
        key = (self.scope, model, request_id)
        if first := self._first_lookups.get(key):
            same_prompt = ids.endswith(first.last_id, 0, first.size_bytes)
            if same_prompt and abs(time_ns - first.time_ns) <= _LONGEST_REQUEST_NS:
                self.tally("repeated_lookups", "Further lookups of a request were left out")
                return True
            self.tally(
                "reused_request_ids",
                "Lookups share a request_id but not its prompt or its hour, and count as requests",
            )
        self._first_lookups[key] = _Lookup(time_ns, len(ids), ids[-ID_BYTES:])
        return False


READER = LmcacheReader
