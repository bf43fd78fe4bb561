"""Serves a window of requests from real pages, one at a time, and times each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from kvtune.cache.plan import Plan
from kvtune.gpu.calibration import DecodeSample, LoadSample, PrefillSample
from kvtune.gpu.clocks import Clock, Work
from kvtune.gpu.decoder import layer_weights
from kvtune.gpu.memory import MISSED, Memory
from kvtune.gpu.recording import Recording, Step
from kvtune.gpu.sequence import Machine, RunningRequest
from kvtune.models.cost import CostModel
from kvtune.records.media import Medium
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

PREFILL_CHUNK_TOKENS = 8192  # vLLM's default budget on an H100
DECODE_STEPS = 2
PRIVATE_PAGES = 1 + DECODE_STEPS  # enough for the partial block and the output, at any page size

_LAUNCHES_PER_LAYER = 30
_ALL_NAN = -1  # all bits set, in every float format


@dataclass
class Measurements:
    """One pass over the window."""

    hit_blocks: Int64s  # by tier
    request_times_s: list[float] = field(default_factory=list)
    prefills: list[PrefillSample] = field(default_factory=list)
    loads: list[LoadSample] = field(default_factory=list)
    decodes: list[DecodeSample] = field(default_factory=list)
    attention_errors: list[float] = field(default_factory=list)
    stale_pages: int = 0
    most_cached_pages: int = 0


@dataclass(frozen=True)
class Server:
    trace: Trace
    cost: CostModel
    plan: Plan
    recording: Recording
    machine: Machine
    memory: Memory
    clock: Clock
    stops_at_first_miss: bool

    def run(self, checks_attention: bool, on_request: Callable[[], None]) -> Measurements:
        measured = Measurements(np.zeros(len(self.plan.tiers), np.int64))
        self.memory.restore(self.recording)
        for step in self.recording.steps:
            self._serve(step, measured, checks_attention)
            cached_pages = self.memory.pool.used_pages
            measured.most_cached_pages = max(measured.most_cached_pages, cached_pages)
            on_request()
        return measured

    def _serve(self, step: Step, measured: Measurements, checks_attention: bool) -> None:
        memory, pool, prompt = self.memory, self.memory.pool, step.prompt
        memory.apply(step.on_arrival, {})
        input_tokens = int(self.trace.input_tokens[step.request])
        source = memory.look_up(
            prompt, input_tokens, self.recording.rules, self.stops_at_first_miss
        )
        measured.hit_blocks += np.bincount(source[source != MISSED], None, len(self.plan.tiers))

        private = self.trace.unique_blocks + step.request * PRIVATE_PAGES + np.arange(PRIVATE_PAGES)
        identities = np.concatenate([prompt, private])
        source = np.concatenate([source, np.full(PRIVATE_PAGES, MISSED)])
        table = np.empty_like(identities)
        table[source == 0] = pool.page_of[identities[source == 0]]
        table[source != 0] = pool.allocate(int(np.count_nonzero(source)))
        if checks_attention:  # or an earlier pass's bytes could stand in for a missed write
            pool.pages.rows.view(torch.int64)[pool.indexes(table[source != 0])] = _ALL_NAN
        computed = source == MISSED
        pool.pages.tags[pool.indexes(table[computed])] = pool.indexes(identities[computed])

        time_s = 0.0
        for level in np.unique(source[source > 0]).tolist():
            loaded = source == level
            measured.loads.append(self._load(level, identities[loaded], table[loaded]))
            time_s += measured.loads[-1].time_s
        request = RunningRequest(self.machine, pool.indexes(identities), pool.indexes(table))
        measured.stale_pages += request.stale_pages()
        if segments := self._segments(computed, input_tokens):
            holes = sum(stop < len(prompt) * self.trace.block_tokens for _, stop in segments)
            measured.prefills.append(self._prefill(request, segments, holes))
            time_s += measured.prefills[-1].time_s
            measured.attention_errors += [request.attention_error()] if checks_attention else []
        measured.request_times_s.append(time_s)
        measured.decodes += self._decode(request, self._to_run_tokens(input_tokens))
        measured.attention_errors += [request.attention_error()] if checks_attention else []

        running = zip(identities[source != 0].tolist(), table[source != 0].tolist(), strict=True)
        memory.apply(step.on_store, dict(running))

    def _load(self, level: int, blocks: Int64s, pages: Int64s) -> LoadSample:
        name, tier = self.plan.names[level], self.memory.lower[level - 1]
        replica, block_tokens = self.cost.replica, self.trace.block_tokens
        tokens = len(blocks) * block_tokens
        priced_s = self.cost.load_time_s(name, tokens)
        scale = block_tokens * replica.kv_bytes_per_token / replica.tp / tier.row_bytes
        # Our pages have few layers, so a chunk of the true size in bytes takes more of them.
        chunk_pages = max(round(self.cost.links[name].chunk_tokens / block_tokens * scale), 1)
        read, copy, chunks = self.memory.prepare_load(tier, blocks, pages, chunk_pages)
        # All ranks share the SSD, and each has its own host link. An engine overlaps the two.
        read_s = self.clock(Work(read, scale * replica.tp * (name == Medium.SSD), priced_s, 0))
        copy_s = self.clock(Work(copy, scale, priced_s, chunks + 2))
        return LoadSample(name, tokens, max(read_s, copy_s))

    def _segments(self, computed: np.ndarray, input_tokens: int) -> list[tuple[int, int]]:
        """Return each unbroken stretch of prompt tokens that has to be computed."""
        edges = np.flatnonzero(np.diff(computed, prepend=False, append=False))
        bounds = np.minimum(edges * self.trace.block_tokens, input_tokens).reshape(-1, 2)
        return [(start, stop) for start, stop in bounds.tolist() if start < stop]

    def _prefill(
        self, request: RunningRequest, segments: list[tuple[int, int]], holes: int
    ) -> PrefillSample:
        model = self.cost.replica.model
        tokens = sum(stop - start for start, stop in segments)
        attention = sum(model.attention_flops(b) - model.attention_flops(a) for a, b in segments)
        flops = 2 * model.active_weights * tokens + attention
        priced_s = self.cost.compute_time_s(tokens, flops, holes)
        chunks = [chunk for segment in segments for chunk in self._chunks(*segment)]
        time_s = sum(
            self._timed(request.prepare_pass(start, stop, False), priced_s / len(chunks))
            for start, stop in chunks
        )
        return PrefillSample(tokens, attention, len(segments), time_s)

    def _decode(self, request: RunningRequest, prompt_tokens: int) -> Iterator[DecodeSample]:
        shape, replica = self.machine.shape, self.cost.replica
        token_bytes = (self.machine.pages.kv[0, 0, :, 0]).nbytes
        weight_bytes = layer_weights(shape, tokens=1) * 2 * shape.layers
        for position in range(prompt_tokens, prompt_tokens + DECODE_STEPS):
            seen = sum(min(window or position, position) for window in shape.windows_tokens)
            read_bytes = (weight_bytes + seen * token_bytes) * self._layer_scale * replica.tp
            step = request.prepare_pass(position, position + 1, True)
            time_s = self._timed(step, read_bytes / self.cost.memory_bytes_per_s)
            yield DecodeSample(round(read_bytes), time_s)

    def _chunks(self, start_tokens: int, stop_tokens: int) -> list[tuple[int, int]]:
        start, stop = self._to_run_tokens(start_tokens), self._to_run_tokens(stop_tokens)
        size = self._to_run_tokens(PREFILL_CHUNK_TOKENS)
        return [(first, min(first + size, stop)) for first in range(start, stop, size)]

    def _timed(self, run: Callable[[], None], priced_s: float) -> float:
        launches = self.machine.shape.layers * _LAUNCHES_PER_LAYER
        return self.clock(Work(run, self._layer_scale, priced_s, launches))

    def _to_run_tokens(self, tokens: int) -> int:
        """The same on a GPU; fewer at the toy shape, whose pages are smaller than blocks."""
        return -(-tokens * self.machine.shape.page_tokens // self.trace.block_tokens)

    @property
    def _layer_scale(self) -> float:
        return self.cost.replica.model.layers / self.machine.shape.layers
