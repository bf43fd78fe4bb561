"""Learns, one request at a time, when the parts of the prompts that a cache has seen come back."""

import math
from functools import cache
from typing import Self

import numpy as np

from kvtune.analysis.conversations import is_last_turn
from kvtune.estimator import hazard, history
from kvtune.estimator.hazard import (
    AGE_CURVES,
    AGE_EDGES_S,
    AGES,
    LOG_RATE_LIMITS,
    PRIOR_LOG_RATE,
    WEIGHTS_SHAPE,
    HazardModel,
    Reals,
    age_after,
    next_training,
)
from kvtune.estimator.history import LABEL_NAMES, LEFT, REQUEST, History, Rows, kind_at, record
from kvtune.estimator.plugin_rules import within_prompts
from kvtune.native.callbacks import Callback, raise_pending
from kvtune.native.jit import helper, kernel
from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.policies.core.seen_requests import SeenRequests
from kvtune.traces.trace import Labels, Trace
from kvtune.traces.tree import Floats, Int32s, Int64s

for _step in (record, history.note_reuse, history.start_part, history.follow, history.finish):
    helper(_step)
for _coder in (history.describe, history.describe_outcome, history.amount_code, history.label_code):
    helper(_coder)
for _formula in (within_prompts, kind_at, history.branch_of, age_after, hazard.best_yield):
    helper(_formula)

_CURVES = len(AGE_CURVES)
_UNLIMITED = 2**62


class Knowledge(Struct):
    """What a predictor is told and remembers. Its history counts units: blocks, or tokens."""

    units_per_block: int
    chunk_units: int  # it sees only whole chunks
    generation_units: int  # of keys; it keeps two generations
    remembered_requests: int
    reads_log: bool  # a request's labels, and which blocks of its answer will be sent back
    gets_hints: bool


def whole_log(gets_hints: bool = False) -> Knowledge:
    return Knowledge(1, 1, _UNLIMITED, _UNLIMITED, True, gets_hints)


class ReusePredictor(Struct):
    """Where it is computed ahead, all but `arrivals` is shared, and holds the future too.

    So nothing may be read from a slot after the latest.
    """

    arrivals: SeenRequests
    is_computed_ahead: bool
    knowledge: Knowledge
    described: Rows  # by request: its row of the history, but for the time
    stored_blocks: Int64s  # by request: those that can be hit
    history: History
    weights: Reals  # by model version
    model_version: Int32s  # by slot: the latest, once that request was in
    train: Callback
    state: Row

    @classmethod
    def of(cls, setup: Setup, seed: int, knowledge: Knowledge) -> "ReusePredictor":
        settings = (setup.trace, setup.stores_output, seed, knowledge)
        if setup.sees_every_arrival:
            return cls(SeenRequests.of(setup.trace), True, *_computed_ahead(*settings)[2:])
        return cls.untrained(*settings)

    @classmethod
    def untrained(cls, trace: Trace, stores_output: bool, seed: int, knowledge: Knowledge) -> Self:
        past = History.of(len(trace), trace.block_tokens // knowledge.units_per_block, new_array)
        shape = (_model_versions(len(trace)), *WEIGHTS_SHAPE)
        weights = new_array(math.prod(shape), np.float32).reshape(shape)
        generations = dict.fromkeys(("older_since", "newer_since", "newer_units"), np.int64)
        state = new_row(model_version=np.int32, next_training=np.int64, **generations)
        state.next_training = next_training(0)
        model = cache(lambda: HazardModel(seed))  # a replica that sees few requests needs none

        def train() -> None:
            model().learn(past)
            weights[state.model_version + 1] = model().weights
            state.model_version += 1
            state.next_training = model().next_training

        return cls(
            SeenRequests.of(trace),
            False,
            knowledge,
            *_described_requests(trace, stores_output, knowledge),
            past,
            weights,
            new_array(len(trace), np.int32),
            Callback.of(train),
            state,
        )

    def observe(self, now: Moment) -> None:
        if self.is_computed_ahead:
            self.arrivals.count.slots = now.request
        self.arrivals.add(now)
        if not self.is_computed_ahead:
            self.learn(now)

    def learn(self, now: Moment) -> None:
        slot, requests = self.arrivals.latest(), self.history.requests
        requests[slot] = self.described[now.request]
        requests[slot]["time_s"] = now.time_s
        record(self.history, slot, self.arrivals.reuses[: self.keep_recognised_reuses(slot)])
        if slot + 1 == self.state.next_training:
            self.train.run()
        self.model_version[slot] = self.state.model_version

    def keep_recognised_reuses(self, slot: int) -> int:
        """Move to the front, in units, the reuses whose keys are remembered, and count them."""
        knowledge, state, reuses = self.knowledge, self.state, self.arrivals.reuses
        oldest = max(state.older_since, slot - knowledge.remembered_requests + 1)
        prompt_units, kept = self.history.requests[slot]["blocks"], 0
        for reuse in reuses[: self.arrivals.count.reuses]:
            start = _whole_chunks(reuse.depth * knowledge.units_per_block, knowledge.chunk_units)
            end = (reuse.depth + reuse.blocks) * knowledge.units_per_block
            units = min(_whole_chunks(end, knowledge.chunk_units), prompt_units) - start
            if units > 0 and reuse.previous >= oldest:
                row = reuses[kept]
                row.previous, row.depth, row.blocks = reuse.previous, start, units
                kept += 1
        if not knowledge.reads_log:
            kept = within_prompts(self.history, slot, reuses[:kept])
        state.newer_units += prompt_units
        for reuse in reuses[:kept]:
            state.newer_units -= reuse.blocks * (reuse.previous >= state.newer_since)
        if state.newer_units >= knowledge.generation_units:
            state.older_since, state.newer_since, state.newer_units = state.newer_since, slot + 1, 0
        return kept

    def time_s(self) -> float:
        """Of the latest arrival. Ages are counted up to it."""
        return float(self.arrivals.seen[max(self.arrivals.latest(), 0)].time_s)

    def oldest_slot(self) -> int:
        """Those before it are forgotten, or about to be."""
        return self.arrivals.latest() + 2 - self.knowledge.remembered_requests

    def left_at(self, slot: int) -> int:
        """The slot that left the end of this one's prompt behind, or one that never comes."""
        part = self.history.parts[slot, LEFT]
        return int(part["born_at"]) if part["end"] else _UNLIMITED

    def part_at(self, slot: int, depth: int) -> tuple[int, int]:
        """The kind and age of the part that holds a block."""
        units = depth * self.knowledge.units_per_block
        kind = kind_at(self.history, slot, units, self.left_at(slot) <= self.arrivals.latest())
        return kind, age_after(self.time_s() - self.history.parts[slot, kind]["born_s"])

    def age_ends_s(self, slot: int, kind: int, age: int) -> float:
        """When a part gets older than `age`; a hair early, so that rounding can't make it late."""
        end_s = self.history.parts[slot, kind]["born_s"] + AGE_EDGES_S[age + 1]
        return float(end_s * (1 - 1e-12)) if age < AGES - 1 else np.inf

    def fill_rates(self, slot: int, kind: int, age: int, rates: Reals) -> None:
        """Fill in a part's `hazard.return_rates` from `age` on, by the latest model."""
        weights = self.weights[self.model_version[self.arrivals.latest()]]
        for later in range(AGES):
            rates[later] = PRIOR_LOG_RATE[later]
        for curve in range(_CURVES):
            height = np.float32(0)
            for code in self.history.codes[slot, kind]:
                height += weights[code, curve]
            for later in range(AGES):
                rates[later] += height * AGE_CURVES[curve, later]
        for later in range(age, AGES):
            rates[later] = math.exp(min(max(rates[later], LOG_RATE_LIMITS[0]), LOG_RATE_LIMITS[1]))


@helper
def _whole_chunks(units: int, chunk_units: int) -> int:
    return units - units % chunk_units


@cache
def _model_versions(requests: int) -> int:
    versions = seen = 0
    while seen <= requests:
        versions, seen = versions + 1, next_training(seen)
    return versions


@once_per_trace
def _described_requests(
    trace: Trace, stores_output: bool, knowledge: Knowledge
) -> tuple[Rows, Int64s]:
    rows = np.zeros(len(trace), REQUEST)
    blocks = trace.blocks if stores_output and knowledge.reads_log else trace.prompt_blocks
    units = blocks * knowledge.units_per_block
    rows["blocks"] = units - units % knowledge.chunk_units
    rows["input_tokens"] = trace.input_tokens
    rows["output_tokens"] = trace.output_tokens
    for name in LABEL_NAMES:
        if knowledge.reads_log and (column := getattr(trace, name)) is not None:
            rows[name] = 1 + (column.codes if isinstance(column, Labels) else column)
    if knowledge.gets_hints:
        rows["is_last_turn"] = is_last_turn(trace)
    return rows, blocks


@once_per_trace
def _computed_ahead(
    trace: Trace, stores_output: bool, seed: int, knowledge: Knowledge
) -> ReusePredictor:
    predictor = ReusePredictor.untrained(trace, stores_output, seed, knowledge)
    _observe_all(predictor, trace.arrival_s)
    raise_pending()
    return predictor


@kernel
def _observe_all(predictor: ReusePredictor, arrival_s: Floats) -> None:
    for request in range(len(arrival_s)):
        predictor.observe(Moment(request, arrival_s[request]))
        history.finish(predictor.history, request, predictor.described[request].output_tokens)
