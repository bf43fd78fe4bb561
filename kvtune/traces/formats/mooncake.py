"""Mooncake JSONL, one request per line, with the dialects of aiperf, Dynamo's replay and GMI."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kvtune.errors import InputError
from kvtune.records.choices import IdScope
from kvtune.traces.builder import Requests
from kvtune.traces.columns import Flags, Keys
from kvtune.traces.formats.base.batch_reader import BatchReader
from kvtune.traces.formats.base.id_reader import MISSING_OUTPUT
from kvtune.traces.formats.base.retokenized import Retokenized
from kvtune.traces.formats.base.salts import salt_column
from kvtune.traces.formats.base.script_times import ScriptTimes
from kvtune.traces.formats.base.session_rows import SessionPrompts
from kvtune.traces.io.fields import BadRecordError, Fields, as_number, show
from kvtune.traces.io.id_columns import id_column
from kvtune.traces.io.rows import Rows
from kvtune.traces.io.time_columns import time_column_ns
from kvtune.traces.io.times import EARLIEST_EPOCH_NS, TIME_LIKE_KEY, elapsed_ns
from kvtune.traces.lengths_only import LENGTHS_ONLY_BLOCK_TOKENS
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

_ALIASES = {
    "input_length": "input_tokens",
    "output_length": "output_tokens",
    "timestamp": "created_time",
    "delay": "delay_ms",
}
_OTHER_FORMATS = {"chat_id": "bailian"} | dict.fromkeys(
    ("messages", "text_input", "payload", "input_ids", "prompt_token_ids"), "openai"
)
_IDS_LIKE_KEY = re.compile(r"hashes|(?:block|chunk|hash)_ids")
_GMI_BLOCK_TOKENS = 32


class MooncakeReader(BatchReader):
    default_block_tokens = 512
    default_time_unit = "ms"
    default_id_scope = IdScope.FILE

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._times = ScriptTimes(self)
        self._prompts = SessionPrompts(self, self.packer)
        self._is_gmi = False
        self._states_block_size = False
        self._retokenized = Retokenized()

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        if "hash_ids" in first:
            return True
        if any(_IDS_LIKE_KEY.search(key) and key in first for key in first.names()):
            return False  # its ids have another name, so it is a table
        aliased = "input_tokens" in first and ("created_time" in first or "delay_ms" in first)
        return aliased or "input_length" in first

    @property
    def entries_read(self) -> int:
        return len(self.builder) + self._prompts.held

    def add_rows(self, rows: Rows) -> None:
        self._refuse_other_formats(rows)
        stated_tokens, has_input = _aliased(rows, "input_length", rows.counts)
        rows.counts("input_length", ~has_input)  # which says that it is missing
        ids = id_column(rows, "hash_ids", lambda fields: fields.array("hash_ids"))
        if self.builder.block_tokens is None:
            self._is_gmi = self._looks_like_gmi(rows, int(stated_tokens[0]), int(ids.counts[0]))
        block_tokens = _GMI_BLOCK_TOKENS if self._is_gmi else self.block_tokens_in(rows)
        is_retokenized = self._is_gmi & (ids.counts > 0)
        input_tokens = self.fit_to_ids(rows, ids, stated_tokens, block_tokens, is_retokenized)
        sessions, is_synthetic = rows.labels("session_id"), rows.flags("synthetic")
        output_tokens, has_output = _aliased(rows, "output_length", rows.counts)
        models = rows.labels("model").otherwise(rows.labels("model_name"))
        tenants = rows.labels("tenant").otherwise(rows.labels("tenant_id"))
        salts = salt_column(rows)
        # Times come last, since reading them keeps state.
        read_times = partial(time_column_ns, self.clock, rows)
        stated_ns, is_timed = _aliased(rows, "timestamp", read_times)
        requests = Requests(
            stated_ns,
            input_tokens,
            output_tokens,
            block_tokens,
            ids,
            models,
            sessions.within(self.scope),
            tenant=tenants,
            # Held rows reach the builder after their file is closed, so they name its scope.
            namespace=Keys.all(self.scope, len(rows)),
            salt=salts,
        )
        arrival_ns = self._times.arrivals_ns(
            rows, requests, is_timed, partial(self._delay_ns, rows)
        )
        self.reject_faults(rows)
        sound = rows.sound
        self._prompts.add(replace(requests, arrival_ns=arrival_ns)[sound], is_timed[sound])
        self._retokenized.note(stated_tokens[sound], input_tokens[sound])
        self.synthetic |= bool(is_synthetic[sound].any())
        self._states_block_size |= bool(rows.has("block_size")[sound].any())
        self.tally_rows(rows, ~has_output, *MISSING_OUTPUT)
        self.note_times(rows, arrival_ns, is_timed & sound)

    def finish(self) -> Trace:
        self._retokenized.check_block_size(self)
        self._prompts.finish()
        is_sized = self._states_block_size or self.options.block_tokens is not None
        if not is_sized and self.builder.requests_without_ids == len(self.builder):
            self.builder.resize_blocks(LENGTHS_ONLY_BLOCK_TOKENS)
        return super().finish()

    def describe(self) -> None:
        super().describe()
        self._times.describe()
        self._prompts.describe()
        self._retokenized.describe(self)
        if self._is_gmi and self.options.block_tokens is None:
            self.warn(
                "block_size_guessed",
                "Times in epoch nanoseconds and short blocks mark a GMI trace, whose block size "
                f"is undocumented. Each id was taken as {_GMI_BLOCK_TOKENS} tokens.",
            )

    def _delay_ns(self, rows: Rows, row: int) -> int:
        """Read the delay of a row without a timestamp."""
        fields = rows.fields(row, (key for key in rows.names() if key != "hash_ids"))
        for key in ("wait_for", "dependencies"):
            if fields.get(key):
                raise InputError(
                    f"{self.place_of(rows, row)}: {key} without a timestamp marks a Dynamo agentic "
                    "trace that is timed by dependencies, which kvtune can't read. Give the "
                    "request trace that it was made from."
                )
        for key in fields.names():
            if TIME_LIKE_KEY.search(key) and key in fields and not self.entries_read:
                raise BadRecordError(
                    f"timestamp is missing, and {show(key)} may be the arrival time",
                    "Rename that key, or map the keys with --column",
                )
        key = "delay" if "delay" in fields else _ALIASES["delay"]
        return elapsed_ns(fields, key, "ms") if key in fields else 0

    def _looks_like_gmi(self, first: Rows, input_tokens: int, ids: int) -> bool:
        return (
            self.options.block_tokens in (None, _GMI_BLOCK_TOKENS)
            and "block_size" not in first
            and (as_number(first.cells("timestamp")[0]) or 0) >= EARLIEST_EPOCH_NS
            and ids > 0
            and input_tokens <= 2 * _GMI_BLOCK_TOKENS * ids
        )

    def _refuse_other_formats(self, rows: Rows) -> None:
        """These share Mooncake's keys but not their meaning."""
        lacks_ids = ~rows.has("hash_ids")  # ids beside the text win
        signs = [
            (key, name, rows.has(key) & (lacks_ids | (name != "openai")))
            for key in rows.names()
            if (name := _OTHER_FORMATS.get(key))
        ]
        if dict in rows.types("hash_ids"):
            is_object = np.array([isinstance(cell, dict) for cell in rows.cells("hash_ids")])
            signs.append(("hash_ids as an object", "ragpulse", is_object))
        for sign, name, where in signs:
            for row in np.flatnonzero(where & rows.sound)[:1].tolist():
                cause = (
                    f"{self.place_of(rows, row)}: {sign} marks the {name} format, but the trace is "
                    "being read as mooncake. Put each format in a file of its own."
                )
                rows.refuse(row, InputError(cause))


def _aliased(rows: Rows, key: str, read: Callable[[str, Flags], Int64s]) -> tuple[Int64s, Flags]:
    """Read the key or its alias, whichever a row has, and tell which rows have either."""
    has_key, alias = rows.has(key), _ALIASES[key]
    numbers = read(key, has_key)
    if alias in rows:
        numbers += read(alias, rows.has(alias) & ~has_key)
    return numbers, has_key | rows.has(alias)


READER = MooncakeReader
