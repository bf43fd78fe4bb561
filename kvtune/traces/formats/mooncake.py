"""Mooncake JSONL, one request per line, with the dialects of aiperf, Dynamo's replay and GMI."""

import re
from collections.abc import Hashable

from kvtune.errors import InputError
from kvtune.records.choices import IdScope
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.id_reader import IdReader
from kvtune.traces.formats.base.retokenized import Retokenized, tokens_of_ids
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.base.script_times import ScriptTimes
from kvtune.traces.formats.base.session_rows import SessionPrompts
from kvtune.traces.io.block_ids import check_id_count, ids_fit
from kvtune.traces.io.fields import BadRecordError, Fields, as_number, show
from kvtune.traces.io.times import EARLIEST_EPOCH_NS, TIME_LIKE_KEY, elapsed_ns
from kvtune.traces.lengths_only import LENGTHS_ONLY_BLOCK_TOKENS
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace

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


class MooncakeReader(IdReader):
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

    def add_record(self, fields: Fields) -> None:
        self._refuse_other_formats(fields)
        stated_tokens = fields.count(_spelling(fields, "input_length") or "input_length")
        ids = fields.array("hash_ids") if "hash_ids" in fields else None
        if self.builder.block_tokens is None:
            self._is_gmi = bool(ids) and self._looks_like_gmi(fields, stated_tokens)
        block_tokens = _GMI_BLOCK_TOKENS if self._is_gmi else self.block_tokens_of(fields)
        input_tokens = stated_tokens
        if ids is not None and not ids_fit(len(ids), stated_tokens, block_tokens):
            if not (self._is_gmi and ids):
                check_id_count(len(ids), stated_tokens, block_tokens, "block_size" in fields)
            input_tokens = tokens_of_ids(len(ids), block_tokens)
        session = fields.label("session_id")
        conversation = None if session is None else (self.scope, session)
        synthetic = fields.flag("synthetic")
        output_key, time_key = _spelling(fields, "output_length"), _spelling(fields, "timestamp")
        request = Request(
            input_tokens=input_tokens,
            output_tokens=fields.count(output_key) if output_key else 0,
            block_tokens=block_tokens,
            packed_ids=None if ids is None else self.packer.pack(ids),
            model=fields.label("model") or fields.label("model_name"),
            conversation=conversation,
            tenant=fields.label("tenant") or fields.label("tenant_id"),
            # Held rows reach the builder after their file is closed, so they name its scope.
            namespace=self.scope,
            salt=salt_of(fields),
            arrival_ns=self._arrival_ns(fields, time_key, conversation),  # last: it keeps state
        )
        self._times.note(request)
        self._prompts.add(request, has_own_time=time_key is not None)
        self._retokenized.note(stated_tokens, input_tokens)
        self.synthetic |= synthetic
        self._states_block_size |= "block_size" in fields
        if not output_key:
            self.note_missing_output()
        if time_key:
            self.note_order(request.arrival_ns)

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

    def _arrival_ns(self, fields: Fields, time_key: str | None, session: Hashable) -> int:
        if time_key:
            return self._times.arrival_ns(session, self.clock.read_ns(fields, time_key), 0)
        for key in ("wait_for", "dependencies"):
            if fields.get(key):
                raise InputError(
                    f"{self.place}: {key} without a timestamp marks a Dynamo agentic trace that is "
                    "timed by dependencies, which kvtune can't read. Give the request trace that "
                    "it was made from."
                )
        for key in fields.names():
            if TIME_LIKE_KEY.search(key) and key in fields and not self.entries_read:
                raise BadRecordError(
                    f"timestamp is missing, and {show(key)} may be the arrival time",
                    "Rename that key, or map the keys with --column",
                )
        delay_key = _spelling(fields, "delay")
        delay_ns = elapsed_ns(fields, delay_key, "ms") if delay_key else 0
        return self._times.arrival_ns(session, None, delay_ns)

    def _looks_like_gmi(self, fields: Fields, input_tokens: int) -> bool:
        return (
            self.options.block_tokens in (None, _GMI_BLOCK_TOKENS)
            and "block_size" not in fields
            and (as_number(fields.get("timestamp")) or 0) >= EARLIEST_EPOCH_NS
            and input_tokens <= 2 * _GMI_BLOCK_TOKENS * len(fields.array("hash_ids"))
        )

    def _refuse_other_formats(self, fields: Fields) -> None:
        """These share Mooncake's keys but not their meaning."""
        keys = filter(_OTHER_FORMATS.__contains__, fields.names())
        signs = [(key, _OTHER_FORMATS[key]) for key in keys if key in fields]
        if "hash_ids" in fields:
            signs = [sign for sign in signs if sign[1] != "openai"]  # ids beside the text win
        if isinstance(fields.get("hash_ids"), dict):
            signs.append(("hash_ids as an object", "ragpulse"))
        for sign, name in signs:
            raise InputError(
                f"{self.place}: {sign} marks the {name} format, but the trace is being read as "
                "mooncake. Put each format in a file of its own."
            )


def _spelling(fields: Fields, key: str) -> str | None:
    """Return the key or its alias, whichever the row has."""
    if key in fields:
        return key
    return _ALIASES[key] if _ALIASES[key] in fields else None


READER = MooncakeReader
