"""HiCache's DRAM tier. SGLang has one tree for GPU and host; here two trees are kept in step."""

from typing import Any, Self

import numpy as np

from kvtune.native.jit import helper
from kvtune.native.structs import new_array
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans
from kvtune.policies.engine.sglang_cache import RadixCache, Ranking, cache_parts
from kvtune.traces.tree import Int32s

WRITE_THROUGH, SELECTIVE, WRITE_BACK = range(3)

_SELECTIVE_HITS = 2
_remove = helper(RunPolicy.remove)  # kernels have no super()


class HostCache(RadixCache):
    """A node keeps its ends and counts as it moves between the tiers.

    The driver must store each request in `gpu` first.
    """

    gpu: RadixCache
    write: int
    capacity_blocks: int
    passed_over: Int32s

    @classmethod
    def below(cls, gpu: RadixCache, setup: Setup, ranking: Ranking, write: int) -> Self:
        gpu.clock.counts_no_hits = write == WRITE_BACK
        passed_over = new_array(setup.most_tracked_blocks() + 1, np.int32)
        own = (gpu, write, setup.capacity_blocks, passed_over)
        parts: tuple[Any, ...] = cache_parts(setup, ranking, gpu.clock) + own
        return cls(*parts)

    def acquire(self, spans: Spans, now: Moment) -> int:
        missing = self.lock(spans)
        if self.write != SELECTIVE or not missing:
            return missing
        first_wanted = self.extents.rows[self.extents.wanted[0]]
        return self.want_at_most(self.reused_end() - first_wanted.depth)

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        passed = 0
        while blocks > 0 and self.leaves.lowest() != NONE:
            leaf = self.leaves.lowest()
            freed = self.drop_node(leaf, evicted)
            if not freed:
                self.leaves.withdraw(leaf)
                self.passed_over[passed] = leaf
                passed += 1
            blocks -= freed
        for leaf in self.passed_over[:passed]:
            self.on_leaf(leaf)

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        self.want_at_most(self.capacity_blocks - self.totals.held_blocks)
        self.insert(admitted)
        if self.write == WRITE_BACK:
            self.adopt_demoted()
        else:
            _share_path(self.gpu, self)
            _share_path(self, self.gpu)

    def remove(self, spans: Spans, removed: Spans) -> None:
        self.gather(spans)
        self.split_along_path(self.clock.stamp - 1)  # the match came before the GPU's insert
        if self.write == WRITE_BACK:
            _share_path(self, self.gpu)
        _remove(self, spans, removed)

    def evictable_blocks(self, extent: int) -> int:
        """Count the blocks at the deep end of `extent` that the GPU doesn't hold."""
        row, on_gpu = self.extents.rows[extent], self.gpu.extents
        held_end = int(row.lo)
        _, twin = on_gpu.seek(row)
        while self.write != WRITE_BACK and on_gpu.starts_before(twin, row.hi):
            held_end, twin = int(on_gpu.rows[twin].hi), int(on_gpu.rows[twin].deeper)
        return max(int(row.hi) - held_end, 0)

    def reused_end(self) -> int:
        """Return how deep the request's nodes on the GPU have been hit often enough to copy."""
        gpu = self.gpu
        for extent in gpu.path[: gpu.totals.path][::-1]:
            if gpu.nodes[gpu.node_of[extent]].hits >= _SELECTIVE_HITS:
                return gpu.end_of(extent)
        return 0

    def want_at_most(self, blocks: int) -> int:
        """Shorten the wanted extents to their first `blocks`, and return how many are left."""
        kept = kept_blocks = 0
        for extent in self.extents.wanted[: self.extents.totals.wanted]:
            row, room = self.extents.rows[extent], blocks - kept_blocks
            if room <= 0:
                break
            if row.hi - row.lo > room:
                self.divide(extent, int(row.lo + room))
            kept, kept_blocks = kept + 1, kept_blocks + row.hi - row.lo
        self.extents.totals.wanted = kept
        return kept_blocks

    def adopt_demoted(self) -> None:
        for twin in self.gpu.departed[: self.gpu.state.departed][::-1]:
            node = self.adopt(twin)
            if node != NONE:
                self.nodes[node].used = twin.used
                self.on_node_change(self.holder_of(int(twin.tip_run), int(twin.end)))
        self.gpu.state.departed = 0


@helper
def _share_path(source: RadixCache, target: RadixCache) -> None:
    for extent in source.path[: source.totals.path]:
        if source.is_tip(extent):
            target.adopt(source.nodes[source.node_of[extent]])
