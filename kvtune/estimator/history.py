"""Cuts each prompt into parts with separate futures, and notes what becomes of them.

These are plain functions over arrays, so that an engine can run them as they are and a replay can
compile them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# A prompt's parts: what other conversations use too, the earlier turns, this turn's addition, and
# what a later request left behind when it went another way.
SHARED, EARLIER, ADDED, LEFT = range(4)
KINDS = 4

# A part is described by codes: one bin for each amount and each label, within its group.
GROUPS, AMOUNTS, LABELS, BINS = 3, 8, 6, 60
FEATURES = AMOUNTS + LABELS
DISTINCT_LABELS = 40
_GROUP_OF_KIND = (0, 1, 1, 2)
_BINS_PER_OCTAVE = 3
_TICKS_PER_S = 4  # fine enough for the logarithm to tell short gaps apart

_OUTPUT_FEATURE, _STOP_FEATURE = AMOUNTS - 1, AMOUNTS
_UNKNOWN_AMOUNT = 2.0**20  # in the last bin, far from real answers, so it weighs next to nothing

LABEL_NAMES = ("stop_reason", "request_type", "tenant", "model")
_COUNTS = ("blocks", "input_tokens", "output_tokens", *LABEL_NAMES, "is_last_turn", "has_finished")
REQUEST = np.dtype([("time_s", "f8"), ("answer_share", "f8"), *((name, "i8") for name in _COUNTS)])
_PART = np.dtype(
    [
        *((name, "f8") for name in ("born_s", "ended_s", "gap_s", "usual_gap_s")),
        *((name, "i4") for name in ("born_at", "start", "end", "returns")),
        ("returned", "?"),
    ],
    align=True,
)
REUSE = np.dtype([("previous", "i4"), ("depth", "i4"), ("blocks", "i4")])

Rows = NDArray[Any]
Codes = NDArray[np.int16]


class History(NamedTuple):
    """Each request has a slot. Its parts are the blocks [start, end), and may be empty."""

    requests: Rows  # filled in by the caller; a label is a small number, or 0 if unknown
    parts: Rows  # by slot and kind
    codes: Codes  # by slot, kind and feature
    block_tokens: int

    @classmethod
    def of(cls, slots: int, block_tokens: int, zeros: Callable[..., Rows] = np.zeros) -> Self:
        parts = zeros(slots * KINDS, _PART).reshape(slots, KINDS)
        codes = zeros(slots * KINDS * FEATURES, np.int16).reshape(slots, KINDS, FEATURES)
        return cls(zeros(slots, REQUEST), parts, codes, block_tokens)


def record(history: History, slot: int, reuses: Rows) -> None:
    """Take in a request. `reuses` says who last used each stretch of it, deepest first."""
    for reuse in reuses:
        note_reuse(history, slot, reuse)
    parts, blocks = history.parts, history.requests[slot]["blocks"]
    history.requests[slot]["has_finished"] = 0  # the slot may have held an earlier request
    known = shared = dropped = 0
    for kind in range(KINDS):
        start_part(history, slot, kind, slot)
    if len(reuses):
        earlier, depth = reuses[0]["previous"], reuses[0]["depth"]
        known = depth + reuses[0]["blocks"]
        dropped = history.requests[earlier]["blocks"] - known
        shared = max(parts[earlier, SHARED]["end"], depth)
        if known > shared and dropped <= known - shared + 1:  # it goes on with that conversation
            follow(parts[slot, EARLIER], parts[earlier, EARLIER])
            follow(parts[slot, ADDED], parts[earlier, EARLIER])
        else:
            shared = known
    for reuse in reuses:
        if reuse["depth"] < shared <= reuse["depth"] + reuse["blocks"]:
            theirs = parts[reuse["previous"]]
            follow(
                parts[slot, SHARED], theirs[SHARED if shared <= theirs[SHARED]["end"] else EARLIER]
            )
    bounds = (0, int(shared), int(known), int(blocks))
    for kind in (SHARED, EARLIER, ADDED):
        parts[slot, kind]["start"], parts[slot, kind]["end"] = bounds[kind], bounds[kind + 1]
        describe(history, slot, kind, known, dropped)


def finish(history: History, slot: int, output_tokens: int) -> None:
    """Only now is it known how a request ends, and only from now on is it learnt from."""
    history.requests[slot]["output_tokens"] = output_tokens
    history.requests[slot]["has_finished"] = 1
    for kind in range(KINDS):
        describe_outcome(history, slot, kind)


def note_reuse(history: History, slot: int, reuse: Any) -> None:
    """A part has returned once its middle block is used again."""
    earlier, start, end = reuse["previous"], reuse["depth"], reuse["depth"] + reuse["blocks"]
    parts, blocks = history.parts[earlier], history.requests[earlier]["blocks"]
    leaves_some = parts[SHARED]["end"] < end < blocks and not parts[LEFT]["end"]
    for part in parts:
        returned = start <= (part["start"] + part["end"] - 1) // 2 < end
        if part["ended_s"] == np.inf and (returned or (leaves_some and part["end"] > end)):
            part["ended_s"], part["returned"] = history.requests[slot]["time_s"], returned
    if leaves_some:
        start_part(history, earlier, LEFT, slot)
        parts[LEFT]["start"], parts[LEFT]["end"] = end, blocks
        follow(parts[LEFT], parts[EARLIER])
        describe(history, earlier, LEFT, parts[ADDED]["start"], end - parts[SHARED]["end"])


def start_part(history: History, slot: int, kind: int, now: int) -> None:
    part = history.parts[slot, kind]
    part["born_at"], part["born_s"] = now, history.requests[now]["time_s"]
    part["ended_s"], part["returned"] = np.inf, False
    part["start"] = part["end"] = part["returns"] = 0
    part["gap_s"] = part["usual_gap_s"] = 0.0


def follow(part: Any, before: Any) -> None:
    """Make `part` the next return of `before`. The usual gap is a moving geometric mean."""
    part["returns"], part["gap_s"] = before["returns"] + 1, part["born_s"] - before["born_s"]
    gap_s = max(part["gap_s"], 0.0) + 0.1
    part["usual_gap_s"] = before["usual_gap_s"] ** 0.7 * gap_s**0.3 if before["returns"] else gap_s


def describe(history: History, slot: int, kind: int, known_blocks: int, moved_blocks: int) -> None:
    """`moved_blocks` is how far the prompt's branching point lay from the last one."""
    request, part, tokens = history.requests[slot], history.parts[slot, kind], history.block_tokens
    amounts = (
        float(part["returns"]) ** 2,  # squared, so that the first few get a bin each
        float(part["gap_s"] * _TICKS_PER_S),
        float(part["usual_gap_s"] * _TICKS_PER_S),
        float(request["input_tokens"]),
        float(request["input_tokens"] - known_blocks * tokens),
        float(part["end"] - part["start"]) * tokens,
        float(moved_blocks) * tokens,
    )
    labels = (
        int(kind),
        request["request_type"],
        request["tenant"],
        request["model"],
        request["is_last_turn"],
    )
    codes = history.codes[slot, kind]
    for feature, amount in enumerate(amounts):
        codes[feature] = amount_code(kind, feature, amount)
    for feature, label in enumerate(labels, _STOP_FEATURE + 1):
        codes[feature] = label_code(kind, feature, label)
    describe_outcome(history, slot, kind)


def describe_outcome(history: History, slot: int, kind: int) -> None:
    request, codes = history.requests[slot], history.codes[slot, kind]
    tokens = float(request["output_tokens"]) if request["has_finished"] else _UNKNOWN_AMOUNT
    stop_reason = request["stop_reason"] * request["has_finished"]
    codes[_OUTPUT_FEATURE] = amount_code(kind, _OUTPUT_FEATURE, tokens)
    codes[_STOP_FEATURE] = label_code(kind, _STOP_FEATURE, stop_reason)


def amount_code(kind: int, feature: int, amount: float) -> int:
    amount_bin = min(int(math.log2(1 + max(amount, 0.0)) * _BINS_PER_OCTAVE), BINS - 1)
    return (_GROUP_OF_KIND[kind] * FEATURES + feature) * BINS + amount_bin


def label_code(kind: int, feature: int, label: int) -> int:
    return (_GROUP_OF_KIND[kind] * FEATURES + feature) * BINS + label % DISTINCT_LABELS


def kind_at(history: History, slot: int, depth: int, was_left: bool) -> int:
    """The part of a prompt that holds the block at `depth`."""
    parts = history.parts[slot]
    if was_left and depth >= parts[LEFT]["start"]:
        return LEFT
    return int(depth >= parts[SHARED]["end"]) + int(depth >= parts[EARLIER]["end"])


def branch_of(history: History, slot: int, kind: int) -> tuple[int, int]:
    """The blocks whose mean cost a part is worth: evicting on from it takes all of these."""
    shared, end = history.parts[slot, SHARED]["end"], history.parts[slot, kind]["end"]
    return 0 if kind == SHARED else int(shared), int(end)
