"""Records what the policies move, request by request, for a driver that holds real pages."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kvtune.cache.assembly import Caches
from kvtune.cache.block_rules import BlockRules
from kvtune.cache.hierarchy import Hierarchy
from kvtune.cache.hybrid.points import ResumePoints
from kvtune.cache.hybrid.sides import Side
from kvtune.cache.tier import Tier
from kvtune.native.jit import kernel
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.sim.replay import replay_requests
from kvtune.traces.columns import ranges
from kvtune.traces.trace import Trace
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
    sides_on_arrival: list[list[Moves]]  # then by side
    sides_on_store: list[list[Moves]]


class SideKind(NamedTuple):
    reach_pages: int
    is_state: bool
    weight: float


@dataclass(frozen=True)
class Sides:
    """The windows and states that a hybrid model's tiers hold beside their pages."""

    kinds: list[SideKind]
    page_tokens: int
    unit_pages: int  # a hit is a multiple of this
    held_at_start: list[list[Int64s]]  # by tier and side


@dataclass(frozen=True)
class Recording:
    trace: Trace  # in the blocks that the caches hold: a hybrid model's are its pages
    capacity_blocks: int  # of the top tier
    page_weight: float  # a block's size, in the blocks that capacities count
    stops_at_first_miss: bool
    sides: Sides | None
    rules: list[BlockRules]  # by tier
    held_at_start: list[Int64s]
    steps: list[Step]

    def hit_blocks(self, level: int) -> Int64s:
        """The blocks that a tier serves, once for each hit."""
        return np.concatenate([step.hits[level] for step in self.steps])


def record(caches: Caches, window: range) -> Recording:
    """Simulate the requests before `window`, and record those in it."""
    trace, hybrid = caches.trace, caches.hybrid
    hierarchy, tiers = caches.add_replica(), [tier for (tier,) in caches.tiers]
    replay_requests(hierarchy, trace.arrival_s, 0, window.start)
    everything = _all_blocks(trace.tree)
    held = [_held_blocks(tier, everything) for tier in tiers]
    watch, sides = _SideWatch(caches, everything), None
    if hybrid:
        unit_pages = hybrid.unit_tokens // hybrid.page_tokens
        sides = Sides(watch.kinds, hybrid.page_tokens, unit_pages, watch.held)
    steps = []
    for request in window:
        now = Moment(request, float(trace.arrival_s[request]))
        _arrive(hierarchy, now)
        on_arrival, sides_on_arrival = [_moves(tier) for tier in tiers], watch.moves()
        _serve(hierarchy, now)
        hits = [_blocks_in(tier.served) for tier in tiers]
        prompt, on_store = _blocks_in(hierarchy.prompt), [_moves(tier) for tier in tiers]
        steps.append(
            Step(request, prompt, on_arrival, hits, on_store, sides_on_arrival, watch.moves())
        )
    return Recording(
        trace=trace,
        capacity_blocks=caches.specs[0].capacity_blocks,
        page_weight=hybrid.page_weight if hybrid else 1.0,
        stops_at_first_miss=hierarchy.stops_at_first_miss,
        sides=sides,
        rules=[tier.rules for tier in tiers],
        held_at_start=held,
        steps=steps,
    )


class _SideWatch:
    """Sides keep no list of their moves, so this compares what they hold."""

    def __init__(self, caches: Caches, everything: Spans) -> None:
        hybrid, self._points, self._everything = caches.hybrid, caches.points, everything
        sides = Side.all_of(hybrid, caches.trace, 1, 1) if hybrid and hybrid.sparse_groups else []
        self.kinds = [SideKind(side.reach_pages, side.is_state, side.weight) for side in sides]
        self._found = Spans.with_room(caches.trace.unique_blocks + 1 if sides else 1)
        self.held = self._look()

    def moves(self) -> list[list[Moves]]:
        """Since the last call, by tier and side."""
        before, self.held = self.held, self._look()
        return [list(map(_net_moves, *tier)) for tier in zip(self.held, before, strict=True)]

    def _look(self) -> list[list[Int64s]]:
        sides = range(len(self.kinds))
        return [[self._pages(points[0], side) for side in sides] for points in self._points]

    def _pages(self, points: ResumePoints, side: int) -> Int64s:
        self._found.clear()
        _match_side(points, side, self._everything, self._found)
        return _blocks_in(self._found)


@kernel
def _arrive(hierarchy: Hierarchy, now: Moment) -> None:
    hierarchy.let_time_pass(now, False)


@kernel
def _serve(hierarchy: Hierarchy, now: Moment) -> None:
    hierarchy.look_up(now.request, hierarchy.input_tokens[now.request])
    hierarchy.book_hits(now.request)  # resume points age by it
    hierarchy.store_from(0, hierarchy.prompt, now)


@kernel
def _match_side(points: ResumePoints, side: int, wanted: Spans, held: Spans) -> None:
    points.sides.at(side).held.cache.match(wanted, held)


def _moves(tier: Tier) -> Moves:
    admitted = _blocks_in(tier.admitted)
    dropped = np.concatenate(
        [_blocks_in(left) for left in (tier.evicted, tier.promoted, tier.truncated)]
    )
    return _net_moves(admitted, dropped)


def _net_moves(admitted: Int64s, dropped: Int64s) -> Moves:
    return Moves(admitted[~np.isin(admitted, dropped)], dropped[~np.isin(dropped, admitted)])


def _all_blocks(tree: Tree) -> Spans:
    runs = len(tree.parent)
    everything = Spans.with_room(runs)
    everything.rows.run, everything.rows.depth = np.arange(runs), tree.depth
    everything.rows.lo, everything.rows.hi = tree.first_block[:-1], tree.first_block[1:]
    everything.size.spans, everything.size.blocks = runs, tree.first_block[-1]
    return everything


def _held_blocks(tier: Tier, everything: Spans) -> Int64s:
    held = Spans.with_room(tier.cache.blocks.held + 1)
    tier.cache.match(everything, held)
    return _blocks_in(held)


def _blocks_in(spans: Spans) -> Int64s:
    rows = spans.rows[: spans.size.spans]
    lengths = (rows.hi - rows.lo).astype(np.int64)
    return ranges(rows.lo, lengths)
