"""Rows of a session hold whole prompts or only each turn's new part, and no field says which."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.errors import InputError
from kvtune.records.choices import SessionRows
from kvtune.traces.builder import Request, Requests
from kvtune.traces.columns import ABSENT, Flags, KeyNumbers, Keys
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.io.block_ids import ID_BYTES, IdPacker
from kvtune.traces.limits import MAX_REQUEST_TOKENS

# Rows wait for a verdict only so long, which bounds memory. The last row must bear it out.
MAX_HELD_BYTES = 64 * 2**20
_BYTES_PER_HELD_ROW = 400
_DELTA_CONTINUING_SHARE = 0.05  # a turn may repeat its predecessor's text
_WHOLE_GROWING_SHARE = 0.9
_NEVER, _UNKNOWN, _NO_BLOCK, _BLOCK = range(4)  # what is known of a turn's first full block
_TURN = np.dtype([("arrival_ns", "i8"), ("input_tokens", "i8"), ("id", "u8"), ("opening", "i1")])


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
        self._held: list[Requests] = []
        self._held_bytes = 0
        self._histories: dict[Hashable, _History] = {}
        self.held = 0

    def add(self, requests: Requests, has_own_time: Flags) -> None:
        if self._evidence:
            self._evidence.note(requests, has_own_time)
        if self._rows or not self._evidence:
            self._pass_on(requests)
            return
        self._reader.builder.block_tokens = requests.block_tokens
        if not self._held and not _in_session(requests).any():
            self._pass_on(requests)  # no verdict can change these
            return
        self._held.append(requests)
        self.held += len(requests)
        self._held_bytes += requests.packed_ids.values.nbytes + len(requests) * _BYTES_PER_HELD_ROW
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
        for requests in self._held:
            self._pass_on(requests)
        self._held, self.held = [], 0

    def _pass_on(self, requests: Requests) -> None:
        if self._rows != SessionRows.DELTA:
            self._reader.builder.add_batch(requests)
            return
        for part in requests:  # each turn grows from the one before
            self._reader.builder.add(
                part if part.conversation is None else self._after_history(part)
            )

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
        self._sessions = KeyNumbers()
        self._latest = np.zeros(0, _TURN)  # by session
        self.follow_ups = 0
        self._timed = 0
        self._growing = 0
        self._comparable = 0
        self._continuing = 0

    def note(self, requests: Requests, has_own_time: Flags) -> None:
        if requests.conversation is None or not (known := _in_session(requests)).any():
            return
        sessions = self._sessions.number(requests.conversation[known])
        if len(self._sessions) > len(self._latest):
            self._latest = np.append(self._latest, np.zeros(len(self._sessions), _TURN))
        order = np.argsort(sessions, kind="stable")
        sessions, turns = sessions[order], _turns(requests[known])[order]
        opens = np.diff(sessions, prepend=ABSENT) != 0
        closes = np.roll(opens, -1)
        before = np.roll(turns, 1)
        before[opens] = self._latest[sessions[opens]]
        self._latest[sessions[closes]] = turns[closes]
        follows = before["opening"] != _NEVER
        self._timed += int(has_own_time[known][order][follows].sum())
        self._compare(before[follows], turns[follows])

    def _compare(self, before: NDArray[np.void], after: NDArray[np.void]) -> None:
        is_swapped = after["arrival_ns"] < before["arrival_ns"]
        earlier, later = np.where(is_swapped, after, before), np.where(is_swapped, before, after)
        is_comparable = (earlier["opening"] == _BLOCK) & (later["opening"] != _UNKNOWN)
        continues = (later["opening"] == _BLOCK) & (later["id"] == earlier["id"])
        self.follow_ups += len(later)
        self._growing += int((later["input_tokens"] >= earlier["input_tokens"]).sum())
        self._comparable += int(is_comparable.sum())
        self._continuing += int((is_comparable & continues).sum())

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


def _in_session(requests: Requests) -> Flags:
    return (requests.conversation or Keys.all(None, len(requests))).known()


def _turns(requests: Requests) -> NDArray[np.void]:
    ids, turns = requests.packed_ids, np.zeros(len(requests), _TURN)
    has_block = (ids.counts > 0) & (requests.input_tokens >= requests.block_tokens)
    turns["arrival_ns"], turns["input_tokens"] = requests.arrival_ns, requests.input_tokens
    turns["id"][has_block] = ids.values[ids.starts[has_block]]
    turns["opening"] = np.select([has_block, ids.counts == ABSENT], [_BLOCK, _UNKNOWN], _NO_BLOCK)
    return turns
