"""A log's own hits, made by a plain LRU here, against what `explain` expects."""

import random
from collections import OrderedDict
from dataclasses import replace

import numpy as np
import pytest

from kvtune.advice.explain.explain import Inquiry, explain
from kvtune.sim.sweep import Sweeper
from kvtune.traces.synth.generate import generate

TRACE = generate("chat", requests=3000, block_tokens=64)


def served_by(capacity_blocks=10**9, replicas=1, restart=None, blind_from=0):
    rng, tree, hits = random.Random(0), TRACE.tree, []
    caches = [OrderedDict() for _ in range(replicas)]
    for request, run in enumerate(TRACE.last_run.tolist()):
        cache, blocks = rng.choice(caches) if request >= blind_from else caches[0], []
        while run >= 0:
            blocks += reversed(range(tree.first_block[run], tree.first_block[run + 1]))
            run = tree.parent[run]
        if request == restart:
            cache.clear()
        hits.append(64 * sum(block in cache for block in blocks))
        for block in blocks:
            cache[block] = cache.pop(block, None)
        while len(cache) > capacity_blocks:
            cache.popitem(last=False)
    trace = replace(TRACE, served_hit_tokens=np.array(hits))
    return explain(trace, Inquiry(None, is_unlimited=True), Sweeper()).served


def test_a_server_that_hits_as_expected():
    served = served_by()
    assert (served.explanation, served.since_s) == ("agree", None)
    assert served.served_hit_ratio == served.expected_hit_ratio


def test_a_smaller_cache():
    served = served_by(capacity_blocks=8000)
    assert served.explanation == "smaller_cache"
    assert served.cache_tokens == pytest.approx(8000 * 64, rel=0.05)


@pytest.mark.parametrize("first", [0, 1500])
def test_a_blind_router(first):
    served = served_by(replicas=4, blind_from=first)
    assert (served.explanation, served.replicas) == ("blind_router", 4)
    assert served.since_s == pytest.approx(TRACE.arrival_s[first], abs=0.05 * TRACE.arrival_s[-1])


def test_a_restart():
    served = served_by(restart=2000)
    assert served.explanation == "restart"
    assert served.since_s == pytest.approx(TRACE.arrival_s[2000], abs=3)
