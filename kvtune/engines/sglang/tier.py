"""A tier of SGLang. The engine has one tree for GPU and host; here two trees are kept in step."""

from typing import Self

import numpy as np

from kvtune.engines.sglang.nodes import new_nodes
from kvtune.engines.sglang.order import Ranking
from kvtune.engines.sglang.radix_cache import RadixCache
from kvtune.native.jit import helper
from kvtune.native.structs import Row, Table, new_array, new_row
from kvtune.policies.core.interface import NONE, Moment, Policy, Setup
from kvtune.policies.core.spans import Spans
from kvtune.traces.tree import Int32s

GPU, WRITE_THROUGH, SELECTIVE, WRITE_BACK = range(4)

_SELECTIVE_HITS = 2


class SglangTier(Policy):
    """A node keeps its ends and counts between the tiers. The GPU must store a request first."""

    own: RadixCache
    gpu: RadixCache
    role: int
    capacity_blocks: int
    demoted: Table  # the nodes of the GPU's latest eviction, as they were; shared, as is `state`
    state: Row
    passed_over: Int32s

    @classmethod
    def on_gpu(cls, setup: Setup, ranking: Ranking) -> Self:
        own = RadixCache.of(setup, ranking, new_row(stamp=np.int64, counts_no_hits=np.bool_))
        demoted, state = new_nodes(len(own.path)), new_row(demoted=np.int64)
        passed_over = new_array(len(own.path), np.int32)
        return cls(own, own, GPU, setup.capacity_blocks, demoted, state, passed_over)

    @classmethod
    def on_host(cls, above: "SglangTier", setup: Setup, ranking: Ranking, role: int) -> Self:
        gpu, own = above.own, RadixCache.of(setup, ranking, above.own.clock)
        gpu.clock.counts_no_hits = role == WRITE_BACK
        passed_over = new_array(len(own.path), np.int32)
        return cls(own, gpu, role, setup.capacity_blocks, above.demoted, above.state, passed_over)

    def match(self, spans: Spans, cached: Spans) -> None:
        self.own.match(spans, cached)

    def acquire(self, spans: Spans, now: Moment) -> int:
        own = self.own
        missing = own.pin(spans)
        own.gather(spans)
        own.clock.stamp += 1
        own.split_along_path(own.clock.stamp)
        if self.role != SELECTIVE or not missing:
            return missing
        first_wanted = own.extents.rows[own.extents.wanted[0]]
        return own.want_at_most(_reused_end(self.gpu) - first_wanted.depth)

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        own, passed = self.own, 0
        mirrors_gpu = self.role in (WRITE_THROUGH, SELECTIVE)
        if self.role == GPU:
            self.state.demoted = 0
        while blocks > 0:
            leaf = own.lowest_leaf()
            if leaf == NONE:
                break
            if self.role == GPU:
                self.demoted[self.state.demoted] = own.nodes[own.node_of[leaf]]
                self.state.demoted += 1
            freed = own.drop_node(leaf, self.gpu.extents, mirrors_gpu, evicted)
            if not freed:
                own.order.unlist(leaf)
                self.passed_over[passed] = leaf
                passed += 1
            blocks -= freed
        for leaf in self.passed_over[:passed]:
            own.order.note_change(leaf)

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        own = self.own
        own.want_at_most(self.capacity_blocks - own.totals.held_blocks)
        own.insert(admitted)
        if self.role == WRITE_BACK:
            for twin in self.demoted[: self.state.demoted][::-1]:
                node = own.adopt(twin)
                if node != NONE:
                    own.nodes[node].used = twin.used
            self.state.demoted = 0
        elif self.role != GPU:
            _share_path(self.gpu, own)
            _share_path(own, self.gpu)

    def release(self, spans: Spans, now: Moment) -> None:
        self.own.unpin(spans, now)

    def remove(self, spans: Spans, removed: Spans) -> None:
        own = self.own
        own.gather(spans)
        own.split_along_path(own.clock.stamp - 1)  # the match came before the GPU's insert
        if self.role == WRITE_BACK:
            _share_path(own, self.gpu)
        for extent in own.path[: own.totals.path]:
            row = own.extents.rows[extent]
            if not row.pins:
                own.trim(int(extent), row.hi - row.lo, removed)

    def peak_metadata_entries(self) -> int:
        return int(self.own.node_pool.totals.issued)


@helper
def _reused_end(gpu: RadixCache) -> int:
    """Return how deep the latest request's nodes have been hit often enough to be copied."""
    for extent in gpu.path[: gpu.totals.path][::-1]:
        if gpu.nodes[gpu.node_of[extent]].hits >= _SELECTIVE_HITS:
            return gpu.end_of(int(extent))
    return 0


@helper
def _share_path(source: RadixCache, target: RadixCache) -> None:
    for extent in source.path[: source.totals.path]:
        if source.is_tip(int(extent)):
            target.adopt(source.nodes[source.node_of[extent]])
