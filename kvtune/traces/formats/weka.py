"""WEKA (kv-cache-tester) sessions: each has its own ids and clock, and may hold sub-agents."""

import math
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from kvtune.errors import InputError
from kvtune.records.choices import IdScope
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.base.subagents import check_subagent_depth, fault_in_request
from kvtune.traces.io.block_ids import IdPacker, check_id_count
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.sources import Source
from kvtune.traces.io.times import NS_PER_S, elapsed_ns
from kvtune.traces.options import ReadOptions


class _Call(NamedTuple):
    request: Request  # timed as in the file
    markers_ns: tuple[int, ...]  # the times of the sub-agent entries around it, outermost first
    kind: str


class WekaReader(Reader):
    default_block_tokens = 64

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._gap_s = options.session_gap_or_default_s
        self._sessions = 0
        self._sessions_in_scope = 0
        self._conversations = count()
        self._subagent_clocks: set[str] = set()

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        if not isinstance(entries := first.get("requests"), list):
            return False
        has_t = bool(entries) and isinstance(entries[0], dict) and bool({"t", "T"} & {*entries[0]})
        return has_t or "block_size" in first or "hash_id_scope" in first

    def read(self, source: Source) -> None:
        if self.options.id_scope == IdScope.FILE:
            self._sessions_in_scope = 0
        super().read(source)

    def add_record(self, fields: Fields) -> None:
        calls = list(self._calls(fields, fields, IdPacker(), ()))
        self._enter_scope((fields.label("hash_id_scope") or "").lower())
        # No field names the clock, but on the session's no call can precede its marker.
        nested = [call for call in calls if call.markers_ns and call.markers_ns[-1]]
        relative = any(call.request.arrival_ns < call.markers_ns[-1] for call in nested)
        if nested:
            self._subagent_clocks.add("relative" if relative else "session")
        start_ns = self._sessions * round(self._gap_s * NS_PER_S)
        self._sessions += 1
        for request, markers_ns, _ in calls:
            offset_ns = start_ns + (sum(markers_ns) if relative else 0)
            self.builder.add(request._replace(arrival_ns=request.arrival_ns + offset_ns))
        self._note_oddities(calls)

    def describe(self) -> None:
        self.settings |= {"time_unit": "s", "id_scope": str(self.options.id_scope or "session")}
        if self._subagent_clocks:
            self.settings["subagent_clock"] = " and ".join(sorted(self._subagent_clocks))
        if self._sessions > 1:
            self.settings["session_gap_s"] = self._gap_s
            sharing = "" if self.options.id_scope else ", and share no blocks"
            self.warn(
                "invented_interleaving",
                f"WEKA sessions have no wall clock, so these {self._sessions:,} start "
                f"{self._gap_s:g} s apart, in the order read{sharing}. The load on a "
                "cache depends on that gap: set it with --session-gap.",
            )

    def _enter_scope(self, claim: str) -> None:
        scope = self.options.id_scope
        if scope is None or not self._sessions_in_scope:
            self.builder.start_scope()
        elif claim == "local":
            raise InputError(
                f"{self.place}: hash_id_scope is local, so ids restart in each session and "
                f"--id-scope {scope} would invent reuse. Drop the option."
            )
        self._sessions_in_scope += 1
        if scope is None and claim not in ("", "local"):
            self.tally(
                "id_scope_ignored",
                "Sessions claim ids that hold across files. Published sets that say so reuse ids "
                "for different content, so each session keeps its own unless --id-scope is given",
            )

    def _calls(
        self, session: Fields, agent: Fields, packer: IdPacker, markers_ns: tuple[int, ...]
    ) -> Iterator[_Call]:
        check_subagent_depth(len(markers_ns))
        block_tokens = self.block_tokens_of(session)
        conversation = next(self._conversations)
        for number, raw in enumerate(agent.array("requests"), 1):
            try:
                entry = Fields(raw, "it")
                kind = (entry.label("type") or "").lower()
                if kind == "subagent" or "requests" in entry:
                    inner_ns = (*markers_ns, elapsed_ns(entry, "t"))
                    yield from self._calls(session, entry, packer, inner_ns)
                else:
                    request = _request(entry, packer, block_tokens, "block_size" in session)
                    yield _Call(request._replace(conversation=conversation), markers_ns, kind)
            except BadRecordError as error:
                raise fault_in_request(number, error) from None

    def _note_oddities(self, calls: list[_Call]) -> None:
        latest: dict[object, _Call] = {}
        for call in calls:
            request = call.request
            if before := latest.get(request.conversation):
                if request.arrival_ns < before.request.arrival_ns:
                    self.tally_unsorted()
                same_prompt = request.packed_ids == before.request.packed_ids
                if same_prompt and request.packed_ids and (before.kind, call.kind) == ("s", "n"):
                    self.tally(
                        "repeated_requests",
                        "Streamed requests are repeated unstreamed, as when a proxy records a turn "
                        "twice. They were kept, and count as reuse",
                    )
            latest[request.conversation] = call


def _request(entry: Fields, packer: IdPacker, block_tokens: int, size_in_file: bool) -> Request:
    input_tokens = entry.count("in")
    ids = entry.array("hash_ids")
    check_id_count(len(ids), input_tokens, block_tokens, size_in_file)
    return Request(
        arrival_ns=elapsed_ns(entry, "t"),
        input_tokens=input_tokens,
        output_tokens=entry.count("out"),
        block_tokens=block_tokens,
        packed_ids=packer.pack(ids),
        model=entry.label("model"),
        salt=salt_of(entry),
        stop_reason=entry.label("stop"),
        duration_s=elapsed_ns(entry, "api_time") / NS_PER_S if "api_time" in entry else math.nan,
    )


READER = WekaReader
