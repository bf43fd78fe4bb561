"""TraceLab's rounds of coding agents: lengths only, timed by their events.

A round arrives at its last input event before the first output. Its `prefix_tokens` is the hit that
was served, and not the reusable prefix.
"""

import math

from kvtune.traces.builder import Request
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.times import NS_PER_S, Clock
from kvtune.traces.lengths_only import LENGTHS_ONLY_BLOCK_TOKENS
from kvtune.traces.options import ReadOptions

_INPUTS = ("user_message", "tool_result")
_OUTPUTS = ("reasoning", "text", "tool_call")


class TraceLabReader(Reader):
    default_block_tokens = LENGTHS_ONLY_BLOCK_TOKENS

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self.clock = Clock(options.time_unit, "ms")

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        return {"input_tokens_total", "timing_events"}.issubset(first.names())

    def add_record(self, fields: Fields) -> None:
        events = [Fields(event, "a timing event") for event in fields.array("timing_events")]
        inputs_ns, outputs_ns = self._times_ns(events, _INPUTS), self._times_ns(events, _OUTPUTS)
        # The agent sends its request once the last result that it waits for is in.
        sent_ns = max((t for t in inputs_ns if t <= min(outputs_ns, default=t)), default=None)
        if sent_ns is None and not outputs_ns:
            raise BadRecordError("timing_events has no input or output, so the round has no time")
        is_timed = sent_ns is not None and outputs_ns
        arrival_ns = min(outputs_ns) if sent_ns is None else sent_ns
        request = Request(
            arrival_ns=arrival_ns,
            input_tokens=fields.count("input_tokens_total"),
            output_tokens=fields.count("output_tokens"),
            block_tokens=LENGTHS_ONLY_BLOCK_TOKENS,
            packed_ids=None,
            model=fields.label("model"),
            conversation=fields.label("session_id"),
            duration_s=(max(outputs_ns) - arrival_ns) / NS_PER_S if is_timed else math.nan,
            served_hit_tokens=fields.count("prefix_tokens") if "prefix_tokens" in fields else None,
        )
        self.builder.add(request)
        if sent_ns is None:
            self.tally("timed_by_output", "Rounds with no input event arrive at their first output")

    def describe(self) -> None:
        """The format leaves nothing to assume."""

    def _times_ns(self, events: list[Fields], kinds: tuple[str, ...]) -> list[int]:
        chosen = (event for event in events if event.label("event_type") in kinds)
        return [self.clock.read_ns(event, "timestamp") for event in chosen]


READER = TraceLabReader
