"""Denning's remedy for thrashing: start a conversation only when its working set fits."""

import math

import numpy as np

from kvtune.analysis.conversations import previous_turns_of
from kvtune.analysis.reuses import find_reuses
from kvtune.analysis.shape import reuse_time_s
from kvtune.cache.pinned import PinnedBlocks
from kvtune.native.jit import kernel
from kvtune.native.structs import Row, Struct, new_row
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE
from kvtune.policies.core.spans import Spans
from kvtune.sim.deployment import Deployment
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int32s, Int64s, Tree


def reuse_window_s(trace: Trace) -> float:
    """The time within which nine tenths of reused blocks come back: the working set's window."""
    spread = reuse_time_s(trace, find_reuses(trace))
    return spread.p90 if spread else 0.0


def entry_times_s(trace: Trace, deployment: Deployment) -> Floats:
    """When each request reaches the router. A held conversation keeps its own pace, but later."""
    if deployment.admission_limit is None:
        return trace.arrival_s
    previous, next_turn = previous_turns_of(trace), np.full(len(trace), NONE)
    next_turn[previous[previous != NONE]] = np.flatnonzero(previous != NONE)
    cache_blocks = deployment.replicas * deployment.cache_blocks
    gate = _Gate(
        trace.tree,
        trace.last_run,
        trace.arrival_s,
        next_turn,
        window_s=reuse_window_s(trace),
        limit_blocks=min(int(deployment.admission_limit * cache_blocks), trace.unique_blocks),
        working_set=PinnedBlocks.of(trace, trace.unique_blocks),
        path=Spans.with_room(trace.longest_blocks),
        due_turns=Heap.of(len(trace)),
        entered=np.zeros(len(trace), np.int64),
        entry_s=np.zeros(len(trace)),
        counts=new_row(entered=np.int64, expired=np.int64),
    )
    _admit_all(gate, np.setdiff1d(np.arange(len(trace)), next_turn))
    return gate.entry_s


class _Gate(Struct):
    tree: Tree
    last_run: Int32s
    arrival_s: Floats
    next_turn: Int64s
    window_s: float
    limit_blocks: int
    working_set: PinnedBlocks  # of the requests that entered within the window
    path: Spans
    due_turns: Heap  # the next turn of each conversation under way, by time
    entered: Int64s  # in order
    entry_s: Floats
    counts: Row

    def fits(self, request: int) -> bool:
        """A conversation that is too large by itself goes alone."""
        self.path.set_to_path(self.tree, self.last_run[request])
        added = self.path.size.blocks - self.working_set.count_of(self.path)
        held = self.working_set.total()
        return bool(not added or not held or held + added <= self.limit_blocks)

    def enter(self, request: int, now_s: float) -> None:
        self.path.set_to_path(self.tree, self.last_run[request])
        self.working_set.add(self.path)
        self.entry_s[request], self.entered[self.counts.entered] = now_s, request
        self.counts.entered += 1
        turn = self.next_turn[request]
        if turn != NONE:
            held_s = now_s - self.arrival_s[request]
            self.due_turns.insert(turn, self.arrival_s[turn] + held_s, turn)

    def next_expiry_s(self) -> float:
        if self.counts.expired == self.counts.entered:
            return math.inf
        return float(self.entry_s[self.entered[self.counts.expired]] + self.window_s)

    def expire_oldest(self) -> None:
        self.path.set_to_path(self.tree, self.last_run[self.entered[self.counts.expired]])
        self.working_set.take_back(self.path)
        self.counts.expired += 1


@kernel
def _admit_all(gate: _Gate, openers: Int64s) -> None:
    """`openers` are the first turns, which enter in order."""
    opened, now_s = 0, 0.0
    while gate.counts.entered < len(gate.entered):
        request = gate.due_turns.lowest()
        turn_s = math.inf if request == NONE else gate.due_turns.key_of(request)
        opener_s = math.inf
        if opened < len(openers) and gate.fits(openers[opened]):
            opener_s = max(now_s, gate.arrival_s[openers[opened]])
        now_s = min(turn_s, opener_s, gate.next_expiry_s())
        if now_s == gate.next_expiry_s():
            gate.expire_oldest()
            continue
        if now_s == turn_s:
            gate.due_turns.withdraw(request)
        else:
            request, opened = openers[opened], opened + 1
        gate.enter(request, now_s)
