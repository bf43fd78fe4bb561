"""LMCache's watermark eviction, worked by hand. A prompt is one block, numbered from 0."""

import pytest

from kvtune.errors import InputError
from kvtune.policies.spec import PolicySpec
from tests.support.driver import Driver
from tests.support.traces import trace_of


def evictions(blocks, times_s, capacity, policy="lmcache-lru"):
    """Return what was evicted, by the request whose arrival or store caused it."""
    trace = trace_of([[block] for block in blocks], times_s=times_s, block_tokens=256)
    driver, found = Driver(trace, policy, capacity), {}
    for request in range(len(trace)):
        evicted = driver.arrive(request) + driver.use(driver.prompt(request))[0]
        driver.release(driver.prompt(request))
        found |= {request: evicted} if evicted else {}
    return found


def test_a_fifth_goes_whenever_the_tier_is_four_fifths_full():
    assert evictions(range(25), range(25), 25) == {20: [0, 1, 2, 3], 24: [4, 5, 6, 7]}


def test_a_hit_spares_a_block():
    assert evictions([0, 1, 2, 0, 3, 4], range(6), 5) == {5: [1]}


def test_usage_is_checked_only_once_a_second():
    assert evictions(range(23), [0] * 21 + [0.9, 1], 25) == {22: [0, 1, 2, 3]}


@pytest.mark.parametrize(("pause_s", "evicted"), [(1, 2), (2, 3), (3, 4), (1e6, 6)])
def test_each_second_of_a_pause_sweeps_until_usage_is_below_the_watermark(pause_s, evicted):
    found = evictions(range(11), [0] * 10 + [pause_s], 10, "lmcache-lru:watermark=0.5")
    assert found == {10: list(range(evicted))}


def test_a_store_that_finds_the_tier_full_brings_the_sweep_forward():
    assert evictions(range(12), [0] * 12, 10) == {10: [0, 1]}


def test_the_ratio_sets_the_size_of_a_sweep():
    assert evictions(range(9), range(9), 10, "lmcache-lru:eviction_ratio=0.5") == {8: [0, 1, 2, 3]}


@pytest.mark.parametrize("setting", ["watermark=0", "watermark=80", "eviction_ratio=0"])
def test_a_share_out_of_range_is_refused(setting):
    with pytest.raises(InputError, match="can't be"):
        PolicySpec.parse(f"lmcache-lru:{setting}")
