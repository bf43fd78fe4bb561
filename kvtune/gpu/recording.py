"""Records what the policies move, request by request, for a driver that holds real pages."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kvtune.cache.assembly import Caches
from kvtune.cache.block_rules import BlockRules
from kvtune.cache.hierarchy import Hierarchy
from kvtune.cache.plan import TierSpec
from kvtune.cache.tier import Tier
from kvtune.native.jit import kernel
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.sim.replay import Replayer, replay_requests
from kvtune.traces.tree import Int64s, Tree


@dataclass(frozen=True)
class Moves:
    """The blocks that entered and left one tier. One that did both is in neither list."""

    admitted: Int64s
    dropped: Int64s


@dataclass(frozen=True)
class Step:
    """One request. The lists are by tier."""

    request: int
    prompt: Int64s
    on_arrival: list[Moves]
    hits: list[Int64s]
    on_store: list[Moves]


@dataclass(frozen=True)
class Recording:
    rules: list[BlockRules]  # by tier
    held_at_start: list[Int64s]
    steps: list[Step]

    def hit_blocks(self, level: int) -> Int64s:
        """The blocks that a tier serves, once for each hit."""
        return np.concatenate([step.hits[level] for step in self.steps])


def record(replayer: Replayer, specs: Sequence[TierSpec], window: range) -> Recording:
    """Simulate the requests before `window`, and record those in it."""
    caches = Caches(replayer.trace, replayer.prefix_cost, specs, replayer.hit_rule)
    hierarchy, tiers = caches.add_replica(), [tier for (tier,) in caches.tiers]
    replay_requests(hierarchy, replayer.trace.arrival_s, 0, window.start)
    held = [_held_blocks(tier, replayer.trace.tree) for tier in tiers]
    steps = []
    for request in window:
        now = Moment(request, float(replayer.trace.arrival_s[request]))
        _arrive(hierarchy, now)
        on_arrival = [_moves(tier) for tier in tiers]
        _serve(hierarchy, now)
        hits = [_blocks_in(tier.served) for tier in tiers]
        prompt = _blocks_in(hierarchy.prompt)
        steps.append(Step(request, prompt, on_arrival, hits, [_moves(tier) for tier in tiers]))
    return Recording([tier.rules for tier in tiers], held, steps)


@kernel
def _arrive(hierarchy: Hierarchy, now: Moment) -> None:
    hierarchy.let_time_pass(now)


@kernel
def _serve(hierarchy: Hierarchy, now: Moment) -> None:
    hierarchy.look_up(now.request, hierarchy.input_tokens[now.request])
    hierarchy.store_from(0, hierarchy.prompt, now)


def _moves(tier: Tier) -> Moves:
    admitted = _blocks_in(tier.admitted)
    dropped = np.concatenate(
        [_blocks_in(left) for left in (tier.evicted, tier.promoted, tier.truncated)]
    )
    return Moves(admitted[~np.isin(admitted, dropped)], dropped[~np.isin(dropped, admitted)])


def _held_blocks(tier: Tier, tree: Tree) -> Int64s:
    runs = len(tree.parent)
    everything, held = Spans.with_room(runs), Spans.with_room(tier.cache.blocks.held + 1)
    everything.rows.run, everything.rows.depth = np.arange(runs), tree.depth
    everything.rows.lo, everything.rows.hi = tree.first_block[:-1], tree.first_block[1:]
    everything.size.spans, everything.size.blocks = runs, tree.first_block[-1]
    tier.cache.match(everything, held)
    return _blocks_in(held)


def _blocks_in(spans: Spans) -> Int64s:
    rows = spans.rows[: spans.size.spans]
    lengths = (rows.hi - rows.lo).astype(np.int64)
    blocks: Int64s = np.repeat(rows.hi - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    return blocks
