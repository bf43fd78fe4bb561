"""The replay: one request at a time, with no clock but the trace's."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kvtune.cache.assembly import Caches
from kvtune.cache.hierarchy import Hierarchy, Ledger
from kvtune.cache.plan import TierSpec
from kvtune.native.callbacks import raise_pending
from kvtune.native.jit import kernel
from kvtune.policies.core.interface import Moment
from kvtune.records.choices import HitRule
from kvtune.traces.prefixes import NO_REQUEST, Prefixes, tree_of
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats

_REQUESTS_PER_CALL = 4096  # between chances to report progress or to be interrupted


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    evicted_blocks: tuple[int, ...]  # by tier
    filled: tuple[bool, ...]
    elapsed_s: float
    metadata_entries: tuple[int, ...]  # by tier, at the peak


@dataclass(frozen=True)
class Replayer:
    """A trace and the rules under which it is replayed."""

    trace: Trace
    prefix_cost: Floats
    hit_rule: HitRule = HitRule.PREFIX

    def compile(self, plans: Sequence[Sequence[TierSpec]]) -> None:
        """Load or compile what replays of `plans` need, so that none is timed while it waits."""
        for specs in plans:
            compile_replay(tuple(replace(spec, capacity_blocks=1) for spec in specs))

    def run(
        self, specs: Sequence[TierSpec], on_progress: Callable[[float], None] = lambda share: None
    ) -> Outcome:
        """Replay the whole trace. `on_progress` gets each further share of it that is done."""
        self.compile([specs])
        started, requests = time.perf_counter(), len(self.trace)
        caches = Caches(self.trace, self.prefix_cost, specs, self.hit_rule)
        hierarchy = caches.add_replica()
        for start in range(0, requests, _REQUESTS_PER_CALL):
            stop = min(start + _REQUESTS_PER_CALL, requests)
            replay_requests(hierarchy, self.trace.arrival_s, start, stop)
            raise_pending()
            on_progress((stop - start) / requests)
        elapsed_s = time.perf_counter() - started
        counts = [tier.cache.blocks for (tier,) in caches.tiers]
        entries = (
            policy.peak_metadata_entries() or int(blocks.peak)
            for (policy,), blocks in zip(caches.policies, counts, strict=True)
        )
        filled = tuple(map(caches.has_filled, range(len(specs))))
        evicted_blocks = tuple(int(blocks.evicted) for blocks in counts)
        return Outcome(caches.ledger, evicted_blocks, filled, elapsed_s, tuple(entries))


@kernel
def replay_requests(hierarchy: Hierarchy, arrival_s: Floats, start: int, stop: int) -> None:
    for request in range(start, stop):
        now = Moment(request, arrival_s[request])
        hierarchy.let_time_pass(now)
        hierarchy.look_up(request, hierarchy.input_tokens[request])
        hierarchy.book_hits(request)
        hierarchy.store_from(0, hierarchy.prompt, now)


@cache
def compile_replay(specs: tuple[TierSpec, ...]) -> None:
    """Replay one block. A policy's code may depend on its level, but not on the trace."""
    one = np.ones(1, np.int64)
    tree, last_run = tree_of(Prefixes(0 * one, NO_REQUEST * one), one)
    trace = Trace(tree, 1, np.zeros(1), last_run, input_tokens=one, output_tokens=one)
    replay_requests(Caches(trace, np.arange(2.0), specs).add_replica(), trace.arrival_s, 0, 1)
