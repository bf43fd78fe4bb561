"""Arrival times for the rows of a load script, which gives delays or no times at all."""

from collections.abc import Hashable

from kvtune.traces.builder import Request
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.io.fields import BadRecordError
from kvtune.traces.io.times import NS_PER_S, OUTPUT_TOKENS_PER_S

FIRST_TOKEN_S = 0.5


class ScriptTimes:
    """A delay counts from the end of the turn before, which no row records."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._gap_s = reader.options.session_gap_or_default_s
        self._ends_ns: dict[Hashable, int] = {}
        self._timed_starts = 0
        self._spaced_starts = 0
        self._delayed_turns = 0

    def arrival_ns(self, session: Hashable | None, stated_ns: int | None, delay_ns: int) -> int:
        if session in self._ends_ns:
            self._delayed_turns += stated_ns is None
            return self._ends_ns[session] + delay_ns if stated_ns is None else stated_ns
        if stated_ns is not None:
            if self._spaced_starts:
                raise BadRecordError("timestamp is given, but earlier requests have none")
            self._timed_starts += 1
            return stated_ns
        if self._timed_starts:
            raise BadRecordError("timestamp is missing")
        self._spaced_starts += 1
        return (self._spaced_starts - 1) * round(self._gap_s * NS_PER_S) + delay_ns

    def note(self, request: Request) -> None:
        if request.conversation is not None:
            service_s = FIRST_TOKEN_S + request.output_tokens / OUTPUT_TOKENS_PER_S
            self._ends_ns[request.conversation] = request.arrival_ns + round(service_s * NS_PER_S)

    def describe(self) -> None:
        settings, assumptions = self._reader.settings, []
        if self._spaced_starts:
            settings["session_gap_s"] = self._gap_s
            assumptions.append(
                f"{self._spaced_starts:,} sessions or single requests have no time, and start "
                f"{self._gap_s:g} s apart in the order read (--session-gap)"
            )
        if self._delayed_turns:
            settings["assumed_first_token_s"] = FIRST_TOKEN_S
            settings["assumed_output_tokens_per_s"] = OUTPUT_TOKENS_PER_S
            assumptions.append(
                f"{self._delayed_turns:,} turns arrive their delay after the end of the turn "
                f"before, taken to last {FIRST_TOKEN_S:g} s plus its output at "
                f"{OUTPUT_TOKENS_PER_S} tokens/s"
            )
        if assumptions:
            self._reader.warn(
                "invented_timing",
                f"Arrival times are invented: {'; '.join(assumptions)}. Rates, reuse times and "
                "the load on a cache depend on this.",
            )
