"""Dynamo request traces: events, bare or wrapped by the recorder, of which some end a request."""

import math

from kvtune.errors import InputError
from kvtune.records.choices import IdScope
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.id_reader import IdReader, nested
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.io.block_ids import check_id_count
from kvtune.traces.io.fields import Fields, show
from kvtune.traces.io.times import NS_PER_S, elapsed_ns
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace

_SCHEMAS = ("dynamo.request.trace.v1", "dynamo.agent.trace.v1")


class DynamoReader(IdReader):
    default_block_tokens = 16
    default_time_unit = "ms"
    default_id_scope = IdScope.SHARED

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._seen: set[tuple[int, str, int]] = set()
        self._awaiting_block_size: list[Request] = []

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        schema = _event(first).label("schema")
        return bool(schema and schema.lower().startswith("dynamo."))

    @property
    def entries_read(self) -> int:
        return len(self.builder) + len(self._awaiting_block_size)

    def add_record(self, fields: Fields) -> None:
        event = _event(fields)
        if (schema := event.label("schema")) and schema.lower() not in _SCHEMAS:
            raise InputError(
                f"{self.place}: the schema is {show(schema)}, which kvtune can't read. "
                f"Give a Dynamo trace of {' or '.join(_SCHEMAS)}."
            )
        if str(event.require("event_type")).strip().lower() != "request_end":
            self.tally("other_events", "Events that end no request, such as tool calls, are unused")
            return
        call = Fields(event.require("request"), "request")
        request_id = call.label("request_id")
        request = self._request(call, nested(event, "agent_context"))
        if request_id is not None:
            if (key := (self.scope, request_id, request.arrival_ns)) in self._seen:
                self.tally("repeated_events", "Requests were recorded again, and count once")
                return
            self._seen.add(key)
        if "output_tokens" not in call:
            self.note_missing_output()
        if request.packed_ids is None and self.builder.block_tokens is None:
            self._awaiting_block_size.append(request)
        else:
            self._add_waiting(request.block_tokens)
            self.builder.add(request)

    def finish(self) -> Trace:
        self._add_waiting(self.options.block_tokens or self.default_block_tokens)
        return super().finish()

    def describe(self) -> None:
        super().describe()
        self.warn(
            "requests_untraced",
            "Dynamo doesn't trace multimodal requests or those with n above 1. If you serve any, "
            "the load is understated and hit ratios leave them out.",
        )

    def _request(self, call: Fields, context: Fields) -> Request:
        replay = nested(call, "replay")
        block_tokens = self.block_tokens_of(replay, "trace_block_size")
        packed_ids = None
        if "replay" in call:
            input_tokens = replay.count("input_length")
            ids = replay.array("input_sequence_hashes")
            check_id_count(len(ids), input_tokens, block_tokens, "trace_block_size" in replay)
            packed_ids = self.packer.pack(ids)
        else:
            input_tokens = call.count("input_tokens")
        duration_s = math.nan
        if "total_time_ms" in call:
            duration_s = elapsed_ns(call, "total_time_ms", "ms") / NS_PER_S
        agent = (context.label("session_id"), context.label("trajectory_id"))
        return Request(
            input_tokens=input_tokens,
            output_tokens=call.count("output_tokens") if "output_tokens" in call else 0,
            block_tokens=block_tokens,
            packed_ids=packed_ids,
            model=call.label("model"),
            conversation=(self.scope, agent) if any(agent) else None,
            duration_s=duration_s,
            salt=salt_of(call),
            served_hit_tokens=call.count("cached_tokens") if "cached_tokens" in call else None,
            arrival_ns=self.clock.read_ns(call, "request_received_ms"),  # last: it settles the unit
        )

    def _add_waiting(self, block_tokens: int) -> None:
        for request in self._awaiting_block_size:
            self.builder.add(request._replace(block_tokens=block_tokens))
        self._awaiting_block_size.clear()


def _event(line: Fields) -> Fields:
    return nested(line, "event") if "event" in line else line


READER = DynamoReader
