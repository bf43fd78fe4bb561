"""Serves a window of requests from real pages, one at a time, and times each."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from kvtune.cache.plan import Plan
from kvtune.gpu.calibration import DecodeSample, LoadSample
from kvtune.gpu.clocks import Clock, Work
from kvtune.gpu.coverage import Coverage
from kvtune.gpu.decoder import layer_weights
from kvtune.gpu.lower_tiers import PROBE_BYTES, FileTier
from kvtune.gpu.memory import MISSED, Memory
from kvtune.gpu.pool import ALL_NAN
from kvtune.gpu.recording import Recording, Step
from kvtune.gpu.resume import Resume, ResumeDirectory
from kvtune.gpu.running_request import Machine, RunningRequest
from kvtune.models.cost import CostModel
from kvtune.models.prefill_fit import PrefillSample
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

PREFILL_CHUNK_TOKENS = 8192  # vLLM's default budget on an H100
DECODE_STEPS = 2
PRIVATE_PAGES = 1 + DECODE_STEPS  # enough for the partial block and the output, at any page size

_LAUNCHES_PER_LAYER = 30
_PROBES = 3


@dataclass
class Measurements:
    """One pass over the window. The samples, which calibrate, hold no priced work."""

    hit_blocks: Int64s  # by tier
    request_times_s: list[float] = field(default_factory=list)
    priced_time_s: float = 0.0  # of those
    decode_times_s: list[float] = field(default_factory=list)
    prefills: list[PrefillSample] = field(default_factory=list)
    loads: list[LoadSample] = field(default_factory=list)
    decodes: list[DecodeSample] = field(default_factory=list)
    attention_errors: list[float] = field(default_factory=list)
    stale_pages: int = 0
    most_cached_pages: int = 0


@dataclass(frozen=True)
class Server:
    cost: CostModel
    coverage: Coverage
    plan: Plan
    recording: Recording
    machine: Machine
    memory: Memory
    clock: Clock

    @property
    def trace(self) -> Trace:
        return self.recording.trace

    def run(self, checks_attention: bool, on_request: Callable[[], None]) -> Measurements:
        measured = Measurements(np.zeros(len(self.plan.tiers), np.int64))
        self.memory.restore(self.recording)
        sides = self.recording.sides
        points = ResumeDirectory(sides, self.trace.unique_blocks) if sides else None
        for step in self.recording.steps:
            self._serve(step, points, measured, checks_attention)
            cached_pages = self.memory.pool.used_pages
            measured.most_cached_pages = max(measured.most_cached_pages, cached_pages)
            on_request()
        return measured

    def _serve(
        self,
        step: Step,
        points: ResumeDirectory | None,
        measured: Measurements,
        checks_attention: bool,
    ) -> None:
        memory, pool, prompt = self.memory, self.memory.pool, step.prompt
        memory.apply(step.on_arrival, {})
        input_tokens = int(self.trace.input_tokens[step.request])
        source = memory.look_up(
            prompt, input_tokens, self.recording.rules, self.recording.stops_at_first_miss
        )
        resume = Resume(0, 0)
        if points:
            points.apply(step.sides_on_arrival, prompt[:0])
            resume = points.resume(prompt, int(np.count_nonzero(source != MISSED)), input_tokens)
            source[resume.pages :] = MISSED
            points.apply(step.sides_on_store, prompt[resume.pages :])
        measured.hit_blocks += np.bincount(source[source != MISSED], None, len(self.plan.tiers))

        private = self.trace.unique_blocks + step.request * PRIVATE_PAGES + np.arange(PRIVATE_PAGES)
        identities = np.concatenate([prompt, private])
        source = np.concatenate([source, np.full(PRIVATE_PAGES, MISSED)])
        table = np.empty_like(identities)
        table[source == 0] = pool.page_of[identities[source == 0]]
        table[source != 0] = pool.allocate(int(np.count_nonzero(source)))
        if checks_attention:  # or an earlier pass's bytes could stand in for a missed write
            pool.pages.rows.view(torch.int64)[pool.indexes(table[source != 0])] = ALL_NAN
        computed = source == MISSED
        pool.pages.tags[pool.indexes(table[computed])] = pool.indexes(identities[computed])

        time_s = 0.0
        for level in np.unique(source[source > 0]).tolist():
            loaded = source == level
            measured.loads.append(self._load(level, identities[loaded], table[loaded]))
            time_s += measured.loads[-1].time_s
        priced_s, window_table = 0.0, table.copy()
        if points:
            window_table[: points.first_window_page(resume)] = pool.void_page
            pages = int(np.count_nonzero(source == resume.level))
            priced_s = self._priced_load_s(resume.level, pages, points.weight(resume))
        tables = pool.indexes(table), pool.indexes(window_table)
        request = RunningRequest(self.machine, pool.indexes(identities), *tables, checks_attention)
        measured.stale_pages += request.stale_pages()
        if segments := self._segments(computed, input_tokens):
            holes = sum(stop < len(prompt) * self.trace.block_tokens for _, stop in segments)
            measured.prefills.append(self._prefill(request, segments, holes))
            time_s += measured.prefills[-1].time_s
            priced_s += self._priced_prefill_s(segments, measured.prefills[-1])
        measured.request_times_s.append(time_s + priced_s)
        measured.priced_time_s += priced_s
        decodes = list(self._decode(request, self._to_run_tokens(input_tokens)))
        priced_s = self.coverage.priced_decode_bytes(input_tokens) / self.cost.memory_bytes_per_s
        measured.decodes += decodes
        measured.decode_times_s += [each.time_s + priced_s for each in decodes]
        measured.attention_errors += [request.attention_error()] if checks_attention else []

        running = zip(identities[source != 0].tolist(), table[source != 0].tolist(), strict=True)
        memory.apply(step.on_store, dict(running))

    def _load(self, level: int, blocks: Int64s, pages: Int64s) -> LoadSample:
        name, tier = self.plan.names[level], self.memory.lower[level - 1]
        replica, tokens = self.cost.replica, self._capacity_tokens(len(blocks))
        priced_s = self.cost.load_time_s(name, tokens)
        rank_bytes = replica.capacity_bytes_per_token / replica.tp
        scale = tokens * rank_bytes / (len(blocks) * tier.row_bytes)
        # Our pages have few layers, so a chunk of the true size in bytes takes more of them.
        chunk_pages = max(
            round(self.cost.links[name].chunk_tokens * rank_bytes / tier.row_bytes), 1
        )
        read, copy, chunks = self.memory.prepare_load(tier, blocks, pages, chunk_pages)
        read_s = self.clock(Work(read, 1.0, priced_s, 0))
        copy_s = self.clock(Work(copy, scale, priced_s, len(chunks) + 2))
        if not isinstance(tier, FileTier):
            return LoadSample(name, tokens, copy_s)
        # All ranks share the SSD, and each has its own host link. An engine overlaps the two.
        read_s = self._true_read_s(tier, chunks, read_s, scale * replica.tp, priced_s)
        return LoadSample(name, tokens, max(read_s, copy_s))

    def _true_read_s(
        self, tier: FileTier, chunks: Sequence[range], read_s: float, scale: float, priced_s: float
    ) -> float:
        """Scale the bytes and not the latency, which the least reads at the same places show."""
        probe = Work(partial(tier.probe, chunks), 1.0, priced_s, 0)
        probe_s = statistics.median(self.clock(probe) for _ in range(_PROBES))
        read_bytes = sum(map(len, chunks)) * tier.row_bytes
        more_bytes = read_bytes - len(chunks) * PROBE_BYTES
        byte_s = max(read_s - probe_s, 0) / more_bytes if more_bytes else 0.0
        return read_s + max(scale - 1, 0) * read_bytes * byte_s

    def _priced_load_s(self, level: int, pages: int, point_weight: float) -> float:
        """What a resume point's windows and states add to the load of a tier's pages."""
        name, with_point = self.plan.names[level], self._capacity_tokens(pages, point_weight)
        return self.cost.load_time_s(name, with_point) - self.cost.load_time_s(
            name, self._capacity_tokens(pages)
        )

    def _capacity_tokens(self, pages: int, more_weight: float = 0.0) -> int:
        """Return a load's size, in the tokens that capacities count."""
        extra_pages = round(pages * self.recording.page_weight + more_weight - pages)
        return (pages + extra_pages) * self.trace.block_tokens

    def _segments(self, computed: np.ndarray, input_tokens: int) -> list[tuple[int, int]]:
        """Return each unbroken stretch of prompt tokens that has to be computed."""
        edges = np.flatnonzero(np.diff(computed, prepend=False, append=False))
        bounds = np.minimum(edges * self.trace.block_tokens, input_tokens).reshape(-1, 2)
        return [(start, stop) for start, stop in bounds.tolist() if start < stop]

    def _prefill(
        self, request: RunningRequest, segments: list[tuple[int, int]], holes: int
    ) -> PrefillSample:
        cost, ran = self.cost, self.coverage
        tokens = sum(stop - start for start, stop in segments)
        attention = sum(ran.attention_flops(b) - ran.attention_flops(a) for a, b in segments)
        priced_s = self._flops_time_s(ran.active_weights, tokens, attention)
        priced_s += cost.request_overhead_s + holes * cost.segment_overhead_s
        chunks = [chunk for segment in segments for chunk in self._chunks(*segment)]
        time_s = sum(
            self._timed(request.prepare_pass(start, stop, False), priced_s / len(chunks))
            for start, stop in chunks
        )
        return PrefillSample(tokens, attention, len(segments), time_s)

    def _priced_prefill_s(self, segments: list[tuple[int, int]], ran: PrefillSample) -> float:
        model = self.cost.replica.model
        attention = sum(model.attention_flops(b) - model.attention_flops(a) for a, b in segments)
        weights = model.active_weights - self.coverage.active_weights
        return self._flops_time_s(weights, ran.tokens, max(attention - ran.attention_flops, 0))

    def _flops_time_s(self, weights: int, tokens: int, attention_flops: float) -> float:
        weights_s = 2 * weights * tokens / self.cost.weight_flops_per_s
        return weights_s + attention_flops / self.cost.attention_flops_per_s

    def _decode(self, request: RunningRequest, prompt_tokens: int) -> Iterator[DecodeSample]:
        shape, replica = self.machine.shape, self.cost.replica
        token_bytes = (self.machine.pages.kv[0, 0, :, 0]).nbytes
        weight_bytes = layer_weights(shape, tokens=1) * 2 * shape.layers
        for position in range(prompt_tokens, prompt_tokens + DECODE_STEPS):
            seen = sum(mask.visible_tokens(position + 1) for mask in shape.masks)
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
        return self.coverage.layers / self.machine.shape.layers
