"""Invented arrival times, for logs that have none."""

from collections.abc import Hashable

from kvtune.records.common import Settings
from kvtune.traces.formats.text.calls import Call
from kvtune.traces.io.times import NS_PER_S, OUTPUT_TOKENS_PER_S

TURN_PAUSE_S = 20


class Pacing:
    """Conversations start a gap apart. A turn follows the reply before it, and a pause."""

    def __init__(self, session_gap_s: float) -> None:
        self._gap_s = session_gap_s
        self._starts = 0
        self._follow_ups = 0
        self._reply_end_ns: dict[Hashable, int] = {}

    def arrival_ns(self, call: Call, output_tokens: int) -> int:
        """Return the call's own time, or invent one."""
        if call.arrival_ns is not None:
            arrival_ns = call.arrival_ns
        elif call.conversation in self._reply_end_ns:
            self._follow_ups += 1
            pause_ns = TURN_PAUSE_S * NS_PER_S if call.delay_ns is None else call.delay_ns
            arrival_ns = self._reply_end_ns[call.conversation] + pause_ns
        else:
            arrival_ns = round(self._starts * self._gap_s * NS_PER_S) + (call.delay_ns or 0)
            self._starts += 1
        if call.conversation is not None:
            reply_ns = output_tokens * NS_PER_S // OUTPUT_TOKENS_PER_S
            self._reply_end_ns[call.conversation] = arrival_ns + reply_ns
        return arrival_ns

    def knows(self, conversation: Hashable) -> bool:
        return conversation in self._reply_end_ns

    def settings(self) -> Settings:
        starts = {"session_gap_s": self._gap_s}
        turns = {"reply_tokens_per_s": OUTPUT_TOKENS_PER_S, "turn_pause_s": TURN_PAUSE_S}
        return {**(starts if self._starts else {}), **(turns if self._follow_ups else {})}

    def warning(self) -> str | None:
        rules = []
        if self._starts:
            rules.append(
                f"conversations and lone requests start {self._gap_s:g}s apart, in the order read "
                "(--session-gap)"
            )
        if self._follow_ups:
            rules.append(
                f"a turn follows the reply before it, at {OUTPUT_TOKENS_PER_S} tokens a second, "
                f"and then its delay or else {TURN_PAUSE_S}s"
            )
        if not rules:
            return None
        return (
            f"{self._starts + self._follow_ups:,} requests have no time, so it is invented: "
            f"{'; '.join(rules)}. Rates, and the hits of a cache of any given size, depend on it."
        )
