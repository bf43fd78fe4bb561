"""Qwen-Bailian JSONL, and libCacheSim's extension of it with arrivals, sessions and users."""

import math

from kvtune.records.choices import IdScope
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.id_reader import IdReader
from kvtune.traces.formats.base.parent_links import ParentLinks
from kvtune.traces.formats.base.retokenized import Retokenized, tokens_of_ids
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.io.block_ids import ID_BYTES, check_id_count, ids_fit
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.times import NS_PER_S
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace

_ABSENT = "-1"
_FLOAT_NOISE_NS = 1000  # arrivals were computed as completion minus latency


class BailianReader(IdReader):
    default_block_tokens = 16
    default_time_unit = "s"
    default_id_scope = IdScope.FILE

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._links = ParentLinks()
        self._chats: set[object] = set()
        self._retokenized = Retokenized()
        self._rows_with_arrival = 0
        self._states_block_size = False

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        return "chat_id" in first and "hash_ids" in first.names()

    def packed_ids_of(self, fields: Fields) -> bytes:
        return self.packer.pack(fields.array("hash_ids"))

    def add_record(self, fields: Fields) -> None:
        block_tokens = self.block_tokens_of(fields)
        packed_ids = self.packed_ids_of(fields)
        ids = len(packed_ids) // ID_BYTES
        input_tokens = stated_tokens = fields.count("input_length")
        is_extended = "timestamp_arrival" in fields
        if not ids_fit(ids, stated_tokens, block_tokens):
            if not is_extended:  # the extension's sources were tokenized again to make the ids
                check_id_count(ids, stated_tokens, block_tokens, "block_size" in fields)
            input_tokens = tokens_of_ids(ids, block_tokens)
        chat, parent = self._chat(fields, "chat_id"), self._chat(fields, "parent_chat_id")
        session = fields.label("session_id")
        request = Request(
            arrival_ns=0,
            input_tokens=input_tokens,
            output_tokens=fields.count("output_length") if "output_length" in fields else 0,
            block_tokens=block_tokens,
            packed_ids=packed_ids,
            model=fields.label("model"),
            salt=salt_of(fields),
            tenant=fields.label("user_id"),
            request_type=fields.label("type"),
        )
        arrival_ns = logged_ns = self.clock.read_ns(fields, "timestamp")
        if is_extended:
            arrival_ns = self.clock.read_ns(fields, "timestamp_arrival")
        if arrival_ns > logged_ns + _FLOAT_NOISE_NS:
            raise BadRecordError("the request arrives after it completes")
        duration_s = (logged_ns - arrival_ns) / NS_PER_S if logged_ns > arrival_ns else math.nan
        self.builder.add(request._replace(arrival_ns=arrival_ns, duration_s=duration_s))
        if session is None:
            self._links.add(arrival_ns, chat, parent)
        else:
            self._links.add(arrival_ns, (self.scope, "session", session), None)
        self._retokenized.note(stated_tokens, input_tokens)
        self._note_oddities(fields, chat, logged_ns)

    def finish(self) -> Trace:
        if not self._states_block_size:
            self._retokenized.check_block_size(self)
        return self._links.label(super().finish())

    def describe(self) -> None:
        super().describe()
        self._retokenized.describe(self)
        if 0 < self._rows_with_arrival < len(self.builder):
            self.warn(
                "missing_arrivals",
                "Only some rows have timestamp_arrival. The others arrive at their timestamp, "
                "which may be when they completed.",
            )

    def _chat(self, fields: Fields, key: str) -> tuple[int, str] | None:
        chat = fields.label(key)
        return None if chat is None or chat == _ABSENT else (self.scope, chat)

    def _note_oddities(self, fields: Fields, chat: object, logged_ns: int) -> None:
        self.note_order(logged_ns)
        self._rows_with_arrival += "timestamp_arrival" in fields
        self._states_block_size |= "block_size" in fields
        if "output_length" not in fields:
            self.note_missing_output()
        if chat is not None and chat in self._chats:
            self.tally(
                "repeated_chat_ids",
                "Rows repeat a chat_id, as when separate traces are joined; their block ids then "
                "clash too, which inflates reuse",
            )
        self._chats.add(chat)


READER = BailianReader
