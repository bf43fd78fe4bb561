"""The driver that serves one request at a time from tiers of caches. One cache is one tier."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.cache.overlaps import Overlaps
from kvtune.cache.tier import Tier
from kvtune.native.jit import helper, kernel
from kvtune.native.pointers import StructList, item_at
from kvtune.native.structs import Struct
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int32s, Int64s, Tree


class Ledger(Struct):
    """What each request got."""

    hit_blocks: NDArray[np.int32]  # by tier and request
    written_blocks: NDArray[np.int32]  # by tier and request
    waited_blocks: NDArray[np.int32]  # of those, demotions that had to make room for the request
    saved_cost: Floats
    holes: Int32s  # stretches of misses with a hit after them

    @classmethod
    def of(cls, tiers: int, requests: int) -> Self:
        hits, written, waited = np.zeros((3, tiers, requests), np.int32)
        return cls(hits, written, waited, np.zeros(requests), np.zeros(requests, np.int32))

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        return type(self), tuple(self)


class Hierarchy(Struct):
    tiers: StructList[Tier]
    tree: Tree
    last_run: Int32s
    input_tokens: Int64s
    arrival_s: Floats
    prefix_cost: Floats
    stops_at_first_miss: bool
    prompt: Spans
    missing: Spans
    ledger: Ledger
    overlaps: Overlaps

    @classmethod
    def of(
        cls,
        trace: Trace,
        tiers: Sequence[Tier],
        prefix_cost: Floats,
        stops_at_first_miss: bool,
        overlaps: Overlaps,
    ) -> Self:
        return cls(
            StructList.of(tiers),
            trace.tree,
            trace.last_run,
            trace.input_tokens,
            trace.arrival_s,
            prefix_cost,
            stops_at_first_miss,
            prompt=Spans.with_room(trace.longest_blocks),
            missing=Spans.with_room(trace.longest_blocks),
            ledger=Ledger.of(len(tiers), len(trace)),
            overlaps=overlaps,
        )


@kernel
def serve_requests(hierarchy: Hierarchy, start: int, stop: int) -> None:
    for request in range(start, stop):
        now = Moment(request, hierarchy.arrival_s[request])
        if len(hierarchy.overlaps.stays):
            _follow_overlaps(hierarchy, now)
        let_time_pass(hierarchy, now)
        look_up(hierarchy, request)
        store_prompt(hierarchy, now)


@helper
def let_time_pass(hierarchy: Hierarchy, now: Moment) -> None:
    """Let each tier act on the time. What expires in one moves to an exclusive tier below."""
    for level in range(hierarchy.tiers.length()):
        tier = item_at(hierarchy.tiers, level)
        tier.clear_moves()
        if tier.is_exclusive:
            tier.offered.add_reversed(item_at(hierarchy.tiers, level - 1).evicted)
            if tier.offered.size.blocks:
                tier.store(tier.offered, now, 0)
        tier.cache.advance(now, tier.evicted)
        hierarchy.ledger.written_blocks[level, now.request] += tier.admitted.size.blocks


@helper
def look_up(hierarchy: Hierarchy, request: int) -> None:
    """Search the tiers in order, each for what those above it lack."""
    prompt, missing, ledger = hierarchy.prompt, hierarchy.missing, hierarchy.ledger
    prompt.set_to_path(hierarchy.tree, hierarchy.last_run[request])
    wanted, found_blocks = prompt, 0
    for level in range(hierarchy.tiers.length()):
        tier = item_at(hierarchy.tiers, level)
        served = tier.served
        served.clear()
        tier.cache.match(wanted, served)
        if hierarchy.stops_at_first_miss:
            served.keep_unbroken(found_blocks)
        if not tier.rules.is_plain:
            tier.limit_hit(hierarchy.input_tokens[request])
        found_blocks += served.size.blocks
        ledger.hit_blocks[level, request] = served.size.blocks
        rest = missing if level == hierarchy.tiers.length() - 1 else tier.scratch
        rest.clear()
        rest.add_difference(wanted, served)
        wanted = rest
    _book_misses(hierarchy, request)


@helper
def store_prompt(hierarchy: Hierarchy, now: Moment) -> None:
    store_from(hierarchy, 0, hierarchy.prompt, now)


@helper
def store_from(hierarchy: Hierarchy, first_level: int, offered: Spans, now: Moment) -> None:
    """Give the prompt to each write-through tier, and pass leftovers to exclusive ones.

    `offered` is what the tier above `first_level` has just been given.
    """
    tiers = hierarchy.tiers
    top = 0  # the tiers from here down to the current one never share a block
    for level in range(first_level, tiers.length()):
        tier = item_at(tiers, level)
        tier.clear_moves()
        if tier.is_exclusive:
            for above in range(top, level):
                tier.cache.remove(item_at(tiers, above).admitted, tier.removed)
            item_at(tiers, level - 1).pass_down(offered, tier.offered)
            offered = tier.offered
        elif tier.rules.is_plain:
            top, offered = level, hierarchy.prompt
        else:
            tier.take_offer(hierarchy.prompt)
            top, offered = level, tier.offered
        tier.store(offered, now, hierarchy.input_tokens[now.request])
        if tier.is_exclusive:
            displaced = item_at(tiers, level - 1).evicted.size.blocks
            waited = min(displaced, tier.admitted.size.blocks)
            hierarchy.ledger.waited_blocks[level, now.request] = waited
        hierarchy.ledger.written_blocks[level, now.request] += tier.admitted.size.blocks


@helper
def _follow_overlaps(hierarchy: Hierarchy, now: Moment) -> None:
    """Unpin the requests that have ended, and tell the top tier of those that haven't."""
    overlaps, top, path = hierarchy.overlaps, hierarchy.tiers.first, hierarchy.prompt
    for ended in overlaps.leavers[
        overlaps.finished_before_request[now.request] : overlaps.finished_before_request[
            now.request + 1
        ]
    ]:
        path.set_to_path(hierarchy.tree, hierarchy.last_run[ended])
        path.keep_above(top.rules.whole_chunks(path.size.blocks))
        top.cache.release(path, Moment(ended, now.time_s))
    top.load.output_blocks = overlaps.output_blocks[now.request]
    top.load.stays = overlaps.stays[now.request]


@helper
def _book_misses(hierarchy: Hierarchy, request: int) -> None:
    cost, missing = hierarchy.prefix_cost, hierarchy.missing
    saved, holes, miss_end = 0.0, 0, 0
    for span in missing.rows[: missing.size.spans]:
        if span.depth > miss_end:
            saved += cost[span.depth] - cost[miss_end]
            holes += miss_end > 0
        miss_end = span.depth + span.hi - span.lo
    prompt_end = hierarchy.prompt.size.blocks
    hierarchy.ledger.saved_cost[request] = saved + (cost[prompt_end] - cost[miss_end])
    hierarchy.ledger.holes[request] = holes + (0 < miss_end < prompt_end)
