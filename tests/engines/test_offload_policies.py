"""vLLM's offloading policies, worked by hand and beside a block-by-block reference."""

import pytest

from tests.support import reference_offload as reference
from tests.support.driver import Driver
from tests.support.replays import hits
from tests.support.traces import blocks_of, branching_prompts, letters, trace_of

LRU, ARC = "vllm-offload-lru", "vllm-offload-arc"


def hits_on(text, policy, capacity):
    return hits(trace_of(letters(text), block_tokens=64), policy, capacity)


@pytest.mark.parametrize("policy", [LRU, ARC])
@pytest.mark.parametrize(
    ("threshold", "expected"),
    [(0, [0, 1, 1, 1]), (1, [0, 1, 1, 1]), (2, [0, 0, 1, 1]), (3, [0, 0, 0, 1])],
)
def test_a_block_is_stored_on_the_offer_that_reaches_the_threshold(policy, threshold, expected):
    assert hits_on("AAAA", f"{policy}:store_threshold={threshold}", 2) == expected


def test_the_threshold_keeps_a_scan_out():
    assert hits_on("AAXYZA", LRU, 2)[-1] == 0
    assert hits_on("AAXYZA", f"{LRU}:store_threshold=2", 2)[-1] == 1


def test_a_count_outlives_eviction():
    # B evicts A, whose third offer stores it again at once.
    assert hits_on("AABBAA", f"{LRU}:store_threshold=2", 1) == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(("entries", "last_hit"), [(2, 0), (3, 1)])
def test_the_tracker_forgets_its_oldest_count(entries, last_hit):
    policy = f"{LRU}:store_threshold=2:max_tracker_size={entries}"
    assert hits_on("AXYAA", policy, 4)[-1] == last_hit


def test_a_tracker_entry_is_a_whole_chunk_of_a_finer_trace():
    trace = trace_of(letters("ABCD ABCD ABCD"), block_tokens=16)
    assert hits(trace, f"{LRU}:store_threshold=2:max_tracker_size=1", 8) == [0, 0, 4]


def test_arc_shields_what_was_reused_from_a_scan():
    assert hits_on("AAXYZA", ARC, 2) == [0, 1, 0, 0, 0, 1]


def test_a_ghost_hit_enters_the_recent_list():
    # A returns from the ghosts, and the target becomes 1. Being recent, it goes again for Y.
    assert hits_on("ABCAXYA", ARC, 2) == [0] * 7


def test_a_store_can_evict_the_hits_that_its_request_loaded():
    # AB is the oldest when ABC arrives, so its tail B makes room for C, and X stays.
    assert hits_on("AB X ABC X AB", ARC, 3) == [0, 0, 2, 1, 1]
    assert hits_on("AB X ABC AB X", LRU, 3) == [0, 0, 2, 2, 0]


def test_arc_spares_what_an_earlier_request_still_pins():
    driver = Driver(trace_of(letters("AB X ABC"), block_tokens=64), ARC, 3)
    ab, x, abc = map(driver.prompt, range(3))
    driver.use(ab)
    driver.use(x)
    driver.release(x)
    assert driver.use(abc) == (x, abc[2:])


@pytest.mark.parametrize(("policy", "model"), [(LRU, reference.Lru), (ARC, reference.Arc)])
@pytest.mark.parametrize(("threshold", "entries"), [(0, 1), (2, 64_000), (2, 7), (3, 40)])
def test_hits_are_those_of_the_reference(policy, model, threshold, entries):
    text = f"{policy}:store_threshold={threshold}:max_tracker_size={entries}"
    for seed in range(20):
        prompts = branching_prompts(seed, 150)
        trace, keys = trace_of(prompts, block_tokens=64), list(map(blocks_of, prompts))
        longest = max(map(len, prompts))
        for capacity in (longest, 2 * longest, 4 * longest):
            tracker = reference.Tracker(threshold, entries)
            expected = reference.offload_hits(keys, model(capacity), tracker)
            assert hits(trace, text, capacity) == expected, (seed, capacity)
