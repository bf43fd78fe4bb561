import re
from collections import Counter

import numpy as np
import pytest

from kvtune.cache.assembly import Caches
from kvtune.cache.moves import MoveLog, Reason
from kvtune.sim.replay import replay_requests
from tests.support.replays import squared_cost, tier
from tests.support.serving import served
from tests.support.traces import branching_prompts, letters, trace_of


def moves_of(trace, *tiers, room=99):
    """Each move as (request, level, reason, blocks), with blocks lettered by first use."""
    log = MoveLog.with_room(room)
    caches = Caches(trace, squared_cost(trace), [tier(*spec) for spec in tiers], log=log)
    replay_requests(caches.add_replica(), trace.arrival_s, 0, len(trace))
    rows = log.rows[: log.size.moves]
    return [(r.request, r.level, Reason(r.reason).name, "ABCDE"[r.lo : r.hi]) for r in rows]


def test_a_block_goes_down_and_comes_back():
    assert moves_of(trace_of(letters("ABA")), ("lru", 1), ("lru", 1, "exclusive")) == [
        (0, 0, "STORED", "A"),
        (1, 0, "EVICTED", "A"),
        (1, 0, "STORED", "B"),
        (1, 1, "DEMOTED", "A"),
        (2, 0, "EVICTED", "B"),
        (2, 0, "STORED", "A"),
        (2, 1, "PROMOTED", "A"),
        (2, 1, "DEMOTED", "B"),
    ]


def test_what_expires_was_not_evicted():
    moves = moves_of(trace_of(letters("AB"), times_s=[0, 9]), ("ttl:ttl_s=5", 4))
    assert moves == [(0, 0, "STORED", "A"), (1, 0, "EXPIRED", "A"), (1, 0, "STORED", "B")]


def test_a_full_log_loses_nothing_in_silence():
    with pytest.raises(OverflowError):
        moves_of(trace_of(letters("ABC")), ("lru", 1), room=2)


@pytest.mark.parametrize("placement", ["write-through", "exclusive"])
def test_under_a_scheduler_every_block_comes_before_it_goes(placement):
    prompts, log = branching_prompts(3), MoveLog.with_room(10**5)
    trace = trace_of(
        prompts, times_s=np.arange(len(prompts)) / 50, extra_tokens=1, output_tokens=40
    )
    pages = trace.longest_blocks + 6
    served(trace, ("ttl:ttl_s=0.3", pages), ("lru", pages, placement), log=log)
    held, reasons = [set(), set()], Counter()
    for row in log.rows[: log.size.moves]:
        blocks, comes = set(range(row.lo, row.hi)), row.reason <= Reason.DEMOTED
        assert blocks.isdisjoint(held[row.level]) if comes else blocks <= held[row.level]
        held[row.level] ^= blocks
        assert len(held[row.level]) <= pages
        reasons[Reason(row.reason)] += 1
    assert reasons[Reason.EVICTED]
    assert bool(reasons[Reason.PROMOTED]) == (placement == "exclusive")


def test_the_core_names_no_tier(pytestconfig):
    packages = ("analysis", "policies", "cache", "sim")
    files = [
        p for name in packages for p in (pytestconfig.rootpath / "kvtune" / name).rglob("*.py")
    ]
    naming = [p.name for p in files if re.search(r'"(hbm|dram|ssd)"|Medium', p.read_text())]
    assert (len(files) > 50, naming) == (True, [])
