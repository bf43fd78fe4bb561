"""The replay: one request at a time, with no clock but the trace's."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from kvtune.analysis.accounting import Accounting
from kvtune.cache.assembly import Caches
from kvtune.cache.hierarchy import Hierarchy, Ledger
from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.plan import TierSpec
from kvtune.cache.pool import Pool
from kvtune.native.callbacks import raise_pending
from kvtune.native.jit import kernel
from kvtune.native.structs import Table
from kvtune.policies.core.interface import Moment
from kvtune.records.choices import HitRule
from kvtune.sim.paging import in_hybrid_pages
from kvtune.sim.pools import new_pool
from kvtune.sim.requests import new_requests
from kvtune.sim.serving import Serving
from kvtune.traces.prefixes import NO_REQUEST, Prefixes, tree_of
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats

_REQUESTS_PER_CALL = 4096  # between chances to report progress or to be interrupted


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    block_tokens: int  # of the blocks that all these count: a hybrid model's are pages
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
    serving: Serving | None = None

    def compile(self, plans: Sequence[Sequence[TierSpec]]) -> None:
        """Load or compile what replays of `plans` need, so that none is timed while it waits."""
        for specs in plans:
            least = tuple(replace(spec, capacity_blocks=1, spare_bytes=0) for spec in specs)
            _compile_replay(least, self.serving and self.serving.hybrid_setup(specs))

    def in_pages(
        self, specs: Sequence[TierSpec]
    ) -> tuple[Trace, Floats, Sequence[TierSpec], HybridSetup | None]:
        """The trace, its costs and the tiers in a hybrid model's pages, and else as they are."""
        if not (self.serving and (hybrid := self.serving.hybrid_setup(specs))):
            return self.trace, self.prefix_cost, specs, None
        trace = in_hybrid_pages(self.trace, hybrid)
        paged = [hybrid.in_pages(spec, self.trace.block_tokens) for spec in specs]
        return trace, Accounting(trace, self.serving.replica).prefix_cost, paged, hybrid

    def run(
        self, specs: Sequence[TierSpec], on_progress: Callable[[float], None] = lambda share: None
    ) -> Outcome:
        """Replay the whole trace. `on_progress` gets each further share of it that is done."""
        self.compile([specs])
        trace, prefix_cost, specs, hybrid = self.in_pages(specs)
        started, requests = time.perf_counter(), len(trace)
        caches = Caches(trace, prefix_cost, specs, self.hit_rule, hybrid=hybrid)
        replay = _driver(caches, specs[0])
        for start in range(0, requests, _REQUESTS_PER_CALL):
            stop = min(start + _REQUESTS_PER_CALL, requests)
            replay(start, stop)
            raise_pending()
            on_progress((stop - start) / requests)
        elapsed_s = time.perf_counter() - started
        counts = [tier.cache.blocks for (tier,) in caches.tiers]
        entries = (
            policy.peak_metadata_entries() or int(blocks.peak)
            for (policy,), blocks in zip(caches.policies, counts, strict=True)
        )
        filled = tuple(map(caches.has_filled, range(len(specs))))
        evicted = tuple(int(blocks.evicted) for blocks in counts)
        return Outcome(caches.ledger, trace.block_tokens, evicted, filled, elapsed_s, (*entries,))


def _driver(caches: Caches, top: TierSpec) -> Callable[[int, int], None]:
    """Return a function that replays a range of the requests."""
    trace, hybrid = caches.trace, caches.hybrid
    if hybrid and (hybrid.has_slot_pool or hybrid.pool_shares > 1):
        pool, rows = new_pool(caches, top, most_running=1), new_requests(trace, True)
        rows.final_tokens = np.maximum(trace.kept_tokens, 1) + 1
        return partial(_replay_steps, pool, rows, hybrid.step_tokens, trace.arrival_s)
    return partial(replay_requests, caches.add_replica(), trace.arrival_s)


@kernel
def replay_requests(hierarchy: Hierarchy, arrival_s: Floats, start: int, stop: int) -> None:
    for request in range(start, stop):
        now = Moment(request, arrival_s[request])
        hierarchy.let_time_pass(now, False)
        hierarchy.look_up(request, hierarchy.input_tokens[request])
        hierarchy.book_hits(request)
        hierarchy.store_from(0, hierarchy.prompt, now)


@kernel
def _replay_steps(
    pool: Pool, rows: Table, step_tokens: int, arrival_s: Floats, start: int, stop: int
) -> None:
    """The same, for a pool in which the steps of a prefill matter.

    A request that is too large stops where it has no more room.
    """
    for request in range(start, stop):
        now, row = Moment(request, arrival_s[request]), rows[request]
        pool.hierarchy.let_time_pass(now, False)
        hit_blocks = pool.look_up(row, request)
        pool.hierarchy.book_hits(request)
        row.computed_tokens = hit_tokens = hit_blocks * pool.page_tokens
        if not pool.can_admit(row, hit_tokens, hit_tokens, hit_tokens, 0):
            continue
        pool.admit(row, now, hit_blocks, hit_tokens, row.input_tokens // pool.page_tokens)
        while row.tokens < row.final_tokens:
            end = pool.step_end(row, row.computed_tokens, step_tokens)
            if not pool.can_compute(row, now, end):
                break
            pool.compute(row, now, end)
            row.computed_tokens = end
            row.tokens += end == row.tokens
        pool.release(row, now, True)


@cache
def _compile_replay(specs: tuple[TierSpec, ...], hybrid: HybridSetup | None) -> None:
    _driver(one_block_caches(specs, hybrid), specs[0])(0, 1)


def one_block_caches(specs: Sequence[TierSpec], hybrid: HybridSetup | None = None) -> Caches:
    """Enough to compile with: a policy's code may depend on its level, but not on the trace."""
    one, block_tokens = np.ones(1, np.int64), hybrid.page_tokens if hybrid else 1
    tree, last_run = tree_of(Prefixes(0 * one, NO_REQUEST * one), one)
    trace = Trace(tree, block_tokens, np.zeros(1), last_run, block_tokens * one, one)
    return Caches(trace, np.arange(2.0), specs, hybrid=hybrid)
