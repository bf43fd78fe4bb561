"""Arrival times for the rows of a load script, which gives delays or no times at all."""

from collections.abc import Callable, Hashable

import numpy as np

from kvtune.traces.builder import Requests
from kvtune.traces.columns import Flags, Keys
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.io.fields import BadRecordError
from kvtune.traces.io.rows import Rows
from kvtune.traces.io.times import NS_PER_S, OUTPUT_TOKENS_PER_S, span_error
from kvtune.traces.limits import MAX_TIME_NS
from kvtune.traces.tree import Int64s

FIRST_TOKEN_S = 0.5


class ScriptTimes:
    """A delay counts from the end of the turn before, which no row records."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._gap_s = reader.options.session_gap_or_default_s
        self._ends_ns: dict[Hashable, int] = {}
        self._has_timed_starts = False
        self._spaced_starts = 0
        self._delayed_turns = 0

    def arrivals_ns(
        self, rows: Rows, stated: Requests, is_timed: Flags, delay_ns: Callable[[int], int]
    ) -> Int64s:
        """Fill in the times that rows lack. `delay_ns` reads the delay of such a row."""
        sessions = stated.conversation or Keys.all(None, len(rows))
        service_s = FIRST_TOKEN_S + stated.output_tokens / OUTPUT_TOKENS_PER_S
        service_ns = np.rint(service_s * NS_PER_S).astype(np.int64)
        arrivals_ns = stated.arrival_ns.copy()
        if is_timed[rows.sound].all() and not self._spaced_starts:
            self._has_timed_starts = True
            known = rows.sound & sessions.known()
            ends_ns = (arrivals_ns + service_ns)[known].tolist()
            self._ends_ns.update(zip(sessions[known].tolist(), ends_ns, strict=True))
            return arrivals_ns
        session_of = sessions.tolist()

        def arrival_ns(row: int) -> int:
            if is_timed[row]:
                return self._arrival_ns(session_of[row], int(arrivals_ns[row]), 0)
            return self._arrival_ns(session_of[row], None, delay_ns(row))

        for row, time_ns in rows.each(rows.sound, arrival_ns):  # each turn waits for the last
            if abs(time_ns) >= MAX_TIME_NS:
                raise span_error()
            arrivals_ns[row] = time_ns
            if session_of[row] is not None:
                self._ends_ns[session_of[row]] = time_ns + int(service_ns[row])
        return arrivals_ns

    def _arrival_ns(self, session: Hashable | None, stated_ns: int | None, delay_ns: int) -> int:
        if session in self._ends_ns:
            self._delayed_turns += stated_ns is None
            return self._ends_ns[session] + delay_ns if stated_ns is None else stated_ns
        if stated_ns is not None:
            if self._spaced_starts:
                raise BadRecordError("timestamp is given, but earlier requests have none")
            self._has_timed_starts = True
            return stated_ns
        if self._has_timed_starts:
            raise BadRecordError("timestamp is missing")
        self._spaced_starts += 1
        return (self._spaced_starts - 1) * round(self._gap_s * NS_PER_S) + delay_ns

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
