"""Qwen-Bailian JSONL, and libCacheSim's extension of it with arrivals, sessions and users."""

import numpy as np

from kvtune.records.choices import IdScope
from kvtune.traces.builder import Requests
from kvtune.traces.columns import KeyNumbers, Keys
from kvtune.traces.formats.base.batch_reader import BatchReader
from kvtune.traces.formats.base.id_reader import MISSING_OUTPUT
from kvtune.traces.formats.base.parent_links import ParentLinks
from kvtune.traces.formats.base.retokenized import Retokenized
from kvtune.traces.formats.base.salts import salt_column
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.id_columns import id_column
from kvtune.traces.io.rows import Rows
from kvtune.traces.io.time_columns import time_column_ns
from kvtune.traces.io.times import NS_PER_S
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

_NO_CHAT = "-1"
_FLOAT_NOISE_NS = 1000  # arrivals were computed as completion minus latency


class BailianReader(BatchReader):
    default_block_tokens = 16
    default_time_unit = "s"
    default_id_scope = IdScope.FILE

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._links = ParentLinks()
        self._chats = KeyNumbers()
        self._retokenized = Retokenized()
        self._rows_with_arrival = 0
        self._states_block_size = False

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        return "chat_id" in first and "hash_ids" in first.names()

    def add_rows(self, rows: Rows) -> None:
        block_tokens = self.block_tokens_in(rows)
        rows.check(~rows.has("hash_ids"), lambda row: rows.fields(row).require("hash_ids"))
        ids = id_column(rows, "hash_ids", lambda fields: fields.array("hash_ids"))
        stated_tokens = rows.counts("input_length")
        is_extended = rows.has("timestamp_arrival")  # its sources were tokenized again for the ids
        input_tokens = self.fit_to_ids(rows, ids, stated_tokens, block_tokens, is_extended)
        chats, parents = self._chats_in(rows, "chat_id"), self._chats_in(rows, "parent_chat_id")
        sessions = rows.labels("session_id").within((self.scope, "session"))
        output_tokens = rows.counts("output_length", rows.has("output_length"))
        models, salts = rows.labels("model"), salt_column(rows)
        tenants, types = rows.labels("user_id"), rows.labels("type")
        logged_ns = time_column_ns(self.clock, rows, "timestamp", rows.sound)
        arrival_ns = time_column_ns(self.clock, rows, "timestamp_arrival", is_extended)
        arrival_ns = np.where(is_extended, arrival_ns, logged_ns)
        for row in np.flatnonzero(arrival_ns > logged_ns + _FLOAT_NOISE_NS).tolist():
            rows.refuse(row, BadRecordError("the request arrives after it completes"))
        self.reject_faults(rows)
        requests = Requests(
            arrival_ns,
            input_tokens,
            output_tokens,
            block_tokens,
            ids,
            models,
            duration_s=np.where(
                logged_ns > arrival_ns, (logged_ns - arrival_ns) / NS_PER_S, np.nan
            ),
            tenant=tenants,
            request_type=types,
            salt=salts,
        )
        sound = rows.sound
        self.builder.add_batch(requests[sound])
        keys, is_linked = sessions.otherwise(chats), ~sessions.known()
        self._links.add(arrival_ns[sound], keys[sound], parents[sound], is_linked[sound])
        self._retokenized.note(stated_tokens[sound], input_tokens[sound])
        self._note_oddities(rows, chats, logged_ns)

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

    def _chats_in(self, rows: Rows, key: str) -> Keys:
        chats = rows.labels(key)
        names = [None if chat == _NO_CHAT else chat for chat in chats.keys]
        return Keys(chats.codes, names).within(self.scope)

    def _note_oddities(self, rows: Rows, chats: Keys, logged_ns: Int64s) -> None:
        self.note_times(rows, logged_ns, rows.sound)
        self._rows_with_arrival += int(rows.has("timestamp_arrival")[rows.sound].sum())
        self._states_block_size |= bool(rows.has("block_size")[rows.sound].any())
        self.tally_rows(rows, ~rows.has("output_length"), *MISSING_OUTPUT)
        is_repeated = rows.sound & chats.known()
        named, known = np.flatnonzero(is_repeated), len(self._chats)
        numbers, firsts = np.unique(self._chats.number(chats[is_repeated]), return_index=True)
        is_repeated[named[firsts[numbers >= known]]] = False
        self.tally_rows(
            rows,
            is_repeated,
            "repeated_chat_ids",
            "Rows repeat a chat_id, as when separate traces are joined; their block ids then "
            "clash too, which inflates reuse",
        )


READER = BailianReader
