"""Rows of a session hold whole prompts or only each turn's new part, and no field says which."""

from collections.abc import Hashable
from typing import NamedTuple

from kvtune.errors import InputError
from kvtune.records.choices import SessionRows
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.io.block_ids import ID_BYTES, IdPacker
from kvtune.traces.limits import MAX_REQUEST_TOKENS

# Rows wait for a verdict only so long, which bounds memory. The last row must bear it out.
MAX_HELD_BYTES = 64 * 2**20
_BYTES_PER_HELD_ROW = 400
_DELTA_CONTINUING_SHARE = 0.05  # a turn may repeat its predecessor's text
_WHOLE_GROWING_SHARE = 0.9


class _Turn(NamedTuple):
    arrival_ns: int
    input_tokens: int
    opening: bytes | None  # the first full block; empty if there is none, None if unknown


class _History(NamedTuple):
    arrival_ns: int
    tokens: int  # of all turns so far, with their outputs
    first_ids: bytes | None
    own_id: bytes


class SessionPrompts:
    """Passes rows on to a reader's builder, as whole prompts."""

    def __init__(self, reader: Reader, packer: IdPacker) -> None:
        self._reader = reader
        self._packer = packer
        self._rows = reader.options.session_rows
        self._evidence = None if self._rows else _Evidence()
        self._held: list[Request] = []
        self._held_bytes = 0
        self._histories: dict[Hashable, _History] = {}

    @property
    def held(self) -> int:
        return len(self._held)

    def add(self, request: Request, has_own_time: bool) -> None:
        if self._evidence and request.conversation is not None:
            self._evidence.note(request, has_own_time)
        if self._rows or not self._evidence:
            self._pass_on(request)
            return
        self._reader.builder.block_tokens = request.block_tokens
        self._held.append(request)
        self._held_bytes += len(request.packed_ids or b"") + _BYTES_PER_HELD_ROW
        if self._held_bytes > MAX_HELD_BYTES:
            self._release(self._evidence.verdict() or SessionRows.WHOLE)

    def finish(self) -> None:
        if self._evidence:
            verdict = self._evidence.verdict()
            if verdict is None or self._rows not in (None, verdict):
                raise InputError(
                    "rows with a session_id may hold whole prompts, or only the new part of each "
                    f"turn as aiperf reads them, and the data doesn't settle it: "
                    f"{self._evidence.summary()}. Pass --session-rows whole or --session-rows "
                    "delta."
                )
            self._release(verdict)

    def describe(self) -> None:
        if self._rows and (not self._evidence or self._evidence.follow_ups):
            self._reader.settings["session_rows"] = str(self._rows)
        if self._evidence and self._rows == SessionRows.DELTA:
            self._reader.warn(
                "session_rows_are_deltas",
                f"Only {self._evidence.summary()}, so each row was read as the new part of a turn "
                "and put after its session's earlier prompts and outputs, as aiperf does. If rows "
                "are whole prompts this invents reuse: pass --session-rows whole.",
            )

    def _release(self, rows: SessionRows) -> None:
        self._rows = rows
        for request in self._held:
            self._pass_on(request)
        self._held.clear()

    def _pass_on(self, request: Request) -> None:
        if self._rows == SessionRows.DELTA and request.conversation is not None:
            request = self._after_history(request)
        self._reader.builder.add(request)

    def _after_history(self, part: Request) -> Request:
        """Past a session's first prompt come its own outputs, so no other session shares more."""
        block_tokens, history = part.block_tokens, self._histories.get(part.conversation)
        if history is None:
            full_bytes = part.input_tokens // block_tokens * ID_BYTES
            first_ids = None if part.packed_ids is None else part.packed_ids[:full_bytes]
            history = _History(part.arrival_ns, 0, first_ids, self._packer.invent())
        if part.arrival_ns < history.arrival_ns:
            raise InputError(
                "a session's rows hold new parts, but their times run backwards, so the order of "
                "its turns is unknown. Sort the rows by time."
            )
        input_tokens = history.tokens + part.input_tokens
        if input_tokens > MAX_REQUEST_TOKENS:
            raise InputError(
                f"the turns of a session add up to more than {MAX_REQUEST_TOKENS:,} tokens. "
                "If its rows are whole prompts, pass --session-rows whole."
            )
        self._histories[part.conversation] = history._replace(
            arrival_ns=part.arrival_ns, tokens=input_tokens + part.output_tokens
        )
        packed_ids = history.first_ids
        if packed_ids is not None:  # a block is known by its prefix too, so one id serves for all
            own_blocks = input_tokens // block_tokens - len(packed_ids) // ID_BYTES
            packed_ids += history.own_id * own_blocks
        return part._replace(input_tokens=input_tokens, packed_ids=packed_ids)


class _Evidence:
    """Compares each turn with the one before it in its session."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, _Turn] = {}
        self.follow_ups = 0
        self._timed = 0
        self._growing = 0
        self._comparable = 0
        self._continuing = 0

    def note(self, request: Request, has_own_time: bool) -> None:
        opening = request.packed_ids
        if opening is not None:
            opening = opening[:ID_BYTES] if request.input_tokens >= request.block_tokens else b""
        later = _Turn(request.arrival_ns, request.input_tokens, opening)
        earlier = self._latest.get(request.conversation)
        self._latest[request.conversation] = later
        if earlier is None:
            return
        if later.arrival_ns < earlier.arrival_ns:
            earlier, later = later, earlier
        self.follow_ups += 1
        self._timed += has_own_time
        self._growing += later.input_tokens >= earlier.input_tokens
        if earlier.opening and later.opening is not None:
            self._comparable += 1
            self._continuing += later.opening == earlier.opening

    def verdict(self) -> SessionRows | None:
        """A real log whose turns share nothing looks like deltas, but has a time in every row."""
        is_script = self._timed < self.follow_ups
        if not self._comparable:
            grows = self._growing >= _WHOLE_GROWING_SHARE * self.follow_ups
            return SessionRows.WHOLE if grows and not is_script else None
        if 2 * self._continuing >= self._comparable:
            return SessionRows.WHOLE
        if is_script and self._continuing <= _DELTA_CONTINUING_SHARE * self._comparable:
            return SessionRows.DELTA
        return None

    def summary(self) -> str:
        if not self._comparable:
            return "no follow-up turn has a full block's id to compare with the turn before"
        return (
            f"{self._continuing:,} of {self._comparable:,} follow-up turns start like the turn "
            "before"
        )
