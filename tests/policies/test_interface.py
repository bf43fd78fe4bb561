"""The policy interface on cases worked out by hand."""

from tests.support.driver import Driver
from tests.support.traces import letters, trace_of


def test_two_overlapping_requests_with_pins():
    driver = Driver(trace_of(letters("ABC ABD XY")), "lru", 5)
    a, b, c = first = driver.prompt(0)
    *_, d = second = driver.prompt(1)
    x, y = third = driver.prompt(2)

    driver.arrive(0)
    assert driver.match(first) == []
    assert driver.use(first) == ([], [a, b, c])
    driver.arrive(1)
    assert driver.match(second) == [a, b]
    assert driver.use(second) == ([], [d])

    # Four of five blocks are pinned, and neither eviction nor removal may touch them.
    assert driver.make_room(2) == (False, [])
    assert driver.remove(first) == []

    # The second request still holds A and B, so the first frees only C.
    driver.release(first)
    assert driver.make_room(3) == (False, [c])
    driver.arrive(2)
    assert driver.use(third) == ([], [x, y])

    # Blocks age from their release, the deepest of a request first.
    driver.release(third)
    driver.release(second)
    assert driver.make_room(3) == (True, [y, x, d])
    assert driver.remove([b]) == [b]
    assert driver.match() == [a]
    counters = driver.cache.blocks
    assert (counters.admitted, counters.evicted, counters.held) == (6, 4, 1)


def test_a_pinned_victim_is_passed_over_and_keeps_its_place():
    driver = Driver(trace_of(letters("ABCDE")), "fifo", 3)
    a, b, c, d, e = range(5)
    for block in (a, b, c):
        driver.use([block])
    driver.release([b])
    driver.release([c])
    assert driver.use([d]) == ([b], [d])
    driver.release([a])
    assert driver.use([e]) == ([a], [e])
