"""The cache model's hit rules and tiers, block by block."""

from itertools import pairwise, takewhile

from tests.support.reference_policies import REFERENCES
from tests.support.traces import blocks_of


def reference_ledger(prompts, *tiers, rule="prefix"):
    """Return what `as_lists(replay(...))` must equal, for the same tiers and rule."""
    requests = [blocks_of(prompt) for prompt in prompts]
    caches = [REFERENCES[policy](capacity, requests) for policy, capacity, *_ in tiers]
    exclusive = [spec[2:] == ("exclusive",) for spec in tiers]
    hit_blocks, written_blocks, saved_cost, holes = [], [], [], []
    for request, blocks in enumerate(requests):
        served = _look_up(caches, blocks, rule)
        hit = set().union(*served)
        hit_blocks.append([len(found) for found in served])
        saved_cost.append(sum(len(block) ** 2 - (len(block) - 1) ** 2 for block in hit))
        holes.append(sum(above not in hit and below in hit for above, below in pairwise(blocks)))
        written_blocks.append(_store(caches, exclusive, blocks, request))
    return {
        "hit_blocks": [list(by_request) for by_request in zip(*hit_blocks, strict=True)],
        "written_blocks": [list(by_request) for by_request in zip(*written_blocks, strict=True)],
        "saved_cost": saved_cost,
        "holes": holes,
    }


def as_lists(ledger):
    names = ("hit_blocks", "written_blocks", "saved_cost", "holes")
    return {name: getattr(ledger, name).tolist() for name in names}


def _look_up(caches, blocks, rule):
    pick = takewhile if rule == "prefix" else filter
    served = []
    for cache in caches:
        served.append(set(pick(cache.held.__contains__, blocks)))
        blocks = [block for block in blocks if block not in served[-1]]
    return served


def _store(caches, exclusive, blocks, request):
    written, held_above, falling = [], set(), blocks
    for cache, is_exclusive in zip(caches, exclusive, strict=True):
        if not is_exclusive:
            held_above, falling = set(), blocks
        cache.discard(held_above)
        before = set(cache.held)
        victims = cache.store(falling, request)
        written.append(len(cache.held - before))
        held_above |= cache.held
        falling = [block for block in falling if block not in cache.held] + victims[::-1]
    return written
