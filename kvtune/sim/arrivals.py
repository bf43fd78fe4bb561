"""When requests reach the router: at their times, after an answer, or again once prefilled."""

import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.native.structs import Row, Struct, new_row
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE
from kvtune.traces.tree import Floats, Int32s, Int64s

_LEAST_TURNAROUND_S = 1e-6  # too late for the step that starts with the answer


class Arrivals(Struct):
    entry_s: Floats  # by request; a wait for an answer moves it
    timed: Int64s  # those that wait for no answer, in order
    follower: Int64s  # by request: the one that waits for its answer, or NONE. May be empty
    released: Heap  # followers whose wait is over and prefilled requests, by time
    answered: Int32s  # in order
    clients: int  # if not 0, the timed ones go in turn, each as soon as a client is free
    turnaround_s: float  # from a client's answer until its next request reaches the router
    state: Row

    @classmethod
    def of(
        cls,
        entry_s: Floats,
        is_sent: NDArray[np.bool_],
        waits_for: Int64s | None,
        clients: int | None,
        front_end_s: float,
    ) -> Self:
        """`waits_for` names an earlier request or NONE, and no request twice."""
        follower, is_timed = np.zeros(0, np.int64), is_sent
        if waits_for is not None:
            waits = is_sent & (waits_for != NONE) & is_sent[waits_for]
            follower, is_timed = np.full(len(entry_s), NONE), is_sent & ~waits
            follower[waits_for[waits]] = np.flatnonzero(waits)
        order, state = (
            np.argsort(entry_s, kind="stable"),
            new_row(timed=np.int64, answered=np.int64),
        )
        timed, entry_s = order[is_timed[order]], entry_s.copy()
        if clients:
            entry_s[:], entry_s[timed[clients:]] = 0.0, math.inf
        return cls(
            entry_s,
            timed,
            follower,
            Heap.of(len(entry_s)),
            np.zeros(len(entry_s), np.int32),
            min(clients or 0, len(timed)),
            max(float(front_end_s), _LEAST_TURNAROUND_S),
            state,
        )

    def next_s(self) -> float:
        return min(self.next_timed_s(), self.next_released_s())

    def next_timed_s(self) -> float:
        is_over = self.state.timed == len(self.timed)
        return math.inf if is_over else float(self.entry_s[self.timed[self.state.timed]])

    def next_released_s(self) -> float:
        released = self.released
        return released.key_of(released.lowest()) if released.size.entries else math.inf

    def take(self) -> int:
        if self.next_timed_s() <= self.next_released_s():
            self.state.timed += 1
            return int(self.timed[self.state.timed - 1])
        request = self.released.lowest()
        self.released.withdraw(request)
        return request

    def note_prefill(self, request: int, now_s: float) -> None:
        self.released.insert(request, now_s, request)

    def note_answer(self, request: int, now_s: float) -> None:
        turn, self.answered[self.state.answered] = self.clients + self.state.answered, request
        self.state.answered += 1
        if self.clients and turn < len(self.timed):
            self.entry_s[self.timed[turn]] = now_s + self.turnaround_s
        if len(self.follower) and self.follower[request] != NONE:
            follower = self.follower[request]
            self.entry_s[follower] = max(self.entry_s[follower], now_s + self.turnaround_s)
            self.released.insert(follower, self.entry_s[follower], follower)
