"""FreeInference sessions: one per line, with sub-agents inside tool calls, all on one clock."""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from kvtune.records.choices import IdScope
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.id_reader import IdReader, nested
from kvtune.traces.formats.base.retokenized import Retokenized, tokens_of_ids
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.base.subagents import check_subagent_depth, fault_in_request
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.times import NS_PER_S
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace


class _Call(NamedTuple):
    request: Request
    provider_tokens: int | None
    has_output: bool


class FreeInferenceReader(IdReader):
    default_block_tokens = 16
    default_time_unit = "ms"
    default_id_scope = IdScope.SHARED

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._conversations = count()
        self._weeks: set[str] = set()
        self._retokenized = Retokenized()

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        if not isinstance(entries := first.get("requests"), list):
            return False
        return "week" in first or (bool(entries) and "block_ids" in Fields(entries[0], "it"))

    def add_record(self, fields: Fields) -> None:
        week, tenant = fields.label("week"), fields.label("user_id")
        if week is None:
            raise BadRecordError("week is missing, and block ids are valid only within one")
        calls = list(self._calls(fields, depth=0))
        for request, _, has_output in calls:
            self.builder.add(request._replace(tenant=tenant, namespace=week))
            self._weeks.add(week)
            if not has_output:
                self.note_missing_output()
        stated = [call for call in calls if call.provider_tokens is not None]
        self._retokenized.note(
            np.array([call.provider_tokens for call in stated], np.int64),
            np.array([call.request.input_tokens for call in stated], np.int64),
        )

    def finish(self) -> Trace:
        if self.builder.block_tokens != self.default_block_tokens:
            self._retokenized.check_block_size(self)
        return super().finish()

    def describe(self) -> None:
        super().describe()
        self._retokenized.describe(self)
        if len(self._weeks) > 1:
            self.warn(
                "ids_restart_weekly",
                f"Block ids are valid within one week, so the {len(self._weeks):,} weeks share no "
                "blocks and each starts with a cold cache.",
            )

    def _calls(self, agent: Fields, depth: int) -> Iterator[_Call]:
        check_subagent_depth(depth)
        conversation = next(self._conversations)
        for number, raw in enumerate(agent.array("requests"), 1):
            try:
                entry = Fields(raw, "it")
                yield self._call(entry, conversation)
                for raw_tool in entry.array("tool_calls") if "tool_calls" in entry else ():
                    if "subagent" in (tool := Fields(raw_tool, "a tool call")):
                        yield from self._calls(nested(tool, "subagent"), depth + 1)
            except BadRecordError as error:
                raise fault_in_request(number, error) from None

    def _call(self, entry: Fields, conversation: int) -> _Call:
        block_tokens = self.options.block_tokens or self.default_block_tokens
        usage = nested(entry, "provider_tokens")
        ids = entry.array("block_ids") if "block_ids" in entry else None
        provider_tokens = usage.count("prompt") if "prompt" in usage else None
        if ids is None:
            if provider_tokens is None:
                raise BadRecordError("block_ids and provider_tokens.prompt are both missing")
            input_tokens = provider_tokens
        elif provider_tokens is not None and provider_tokens // block_tokens == len(ids):
            input_tokens = provider_tokens
        else:
            input_tokens = tokens_of_ids(len(ids), block_tokens)
        start_ns = self.clock.read_ns(entry, "start_ms")
        end_ns = self.clock.read_end_ns(entry, "end_ms") if "end_ms" in entry else None
        if end_ns is not None and end_ns < start_ns:
            raise BadRecordError("end_ms is before start_ms")
        request = Request(
            arrival_ns=start_ns,
            input_tokens=input_tokens,
            output_tokens=usage.count("completion") if "completion" in usage else 0,
            block_tokens=block_tokens,
            packed_ids=None if ids is None else self.packer.pack(ids),
            model=entry.label("model"),
            salt=salt_of(entry),
            conversation=conversation,
            duration_s=math.nan if end_ns is None else (end_ns - start_ns) / NS_PER_S,
        )
        return _Call(request, provider_tokens, "completion" in usage)


READER = FreeInferenceReader
