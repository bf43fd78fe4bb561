"""What holds for every registered policy. A new one is tested here by being registered."""

import random
from collections import Counter
from functools import cache

import pytest

from kvtune.policies.registry import POLICIES
from tests.support.driver import Driver
from tests.support.reference_replay import as_lists
from tests.support.replays import hits, replay
from tests.support.traces import blocks_of, branching_prompts, capacities_for, trace_of

# Parameters that switch on other code. Small samples make the small caches here draw by chance.
VARIANTS = [
    "lru:probation=0.3",
    "lru:granularity=chunk:chunk_tokens=48",
    "lru:granularity=node",
    "lru:granularity=node:probation=0.3",
    "lru:granularity=conversation",
    "lru:granularity=conversation:probation=0.3",
    "random-compute:samples=3",
    "random-compute:samples=3:probation=0.3",
    "partial-node:samples=2:chunk_tokens=32",
    "partial-node:samples=2:chunk_tokens=32:probation=0.3",
    "belady-compute:samples=3",
    "sglang-tlru:threshold=48:next_prompt_estimate=16",
]
SELECTIVE = [  # they may decline a block
    "forecast:min_return=0.08:headroom=0.2",
    "vllm-offload-lru:store_threshold=2",
    "vllm-offload-arc:store_threshold=2",
]
EVERY = {text: POLICIES[text.partition(":")[0]] for text in [*POLICIES, *VARIANTS, *SELECTIVE]}
ONLINE = [name for name, info in EVERY.items() if not info.is_oracle]
ADMITTING_ALL = [name for name in EVERY if name not in SELECTIVE]
SEEDS = range(6)


@cache
def drawn(seed, requests=60, block_tokens=16):
    """The first `requests` of one drawn trace, built as if no more had been recorded."""
    return trace_of(branching_prompts(seed)[:requests], block_tokens=block_tokens)


@cache
def capacities(seed):
    return capacities_for(branching_prompts(seed))


@cache
def most_hits(seed, capacity):
    return sum(hits(drawn(seed), "belady", capacity))


def part_of(blocks, rng):
    """All of `blocks`, a stretch of them, or a scattering."""
    start, stop = sorted(rng.randint(0, len(blocks)) for _ in range(2))
    return rng.choice([blocks, blocks, blocks[start:stop], blocks[start :: rng.randint(2, 3)]])


@pytest.mark.parametrize("policy", EVERY)
@pytest.mark.parametrize(("seed", "capacity"), [(0, 40), (1, 5), (5, 12)])
def test_reported_moves_add_up_to_the_contents(policy, seed, capacity):
    rng, trace = random.Random(seed), drawn(seed)
    driver = Driver(trace, policy, capacity)
    shadow, uses, totals = set(), [], Counter()

    def pinned():
        return set().union(*uses)

    def leave(blocks, how):
        assert set(blocks) <= shadow - pinned()
        shadow.difference_update(blocks)
        totals[how] += len(blocks)

    for request in range(len(trace)):
        leave(driver.arrive(request), "evicted")
        blocks = part_of(driver.prompt(request), rng)[:capacity]
        while uses and (len(pinned().union(blocks)) > capacity or rng.random() < 0.4):
            driver.release(uses.pop(rng.randrange(len(uses))))

        missing = set(blocks) - shadow
        evicted, admitted = driver.use(blocks)
        leave(evicted, "evicted")
        uses.append(blocks)
        assert set(evicted).isdisjoint(blocks) or not EVERY[policy].pins_own_hits
        assert set(admitted) <= missing if policy in SELECTIVE else set(admitted) == missing
        shadow.update(admitted)
        totals["admitted"] += len(admitted)
        assert len(shadow) <= capacity

        if rng.random() < 0.3:
            doomed = part_of(driver.prompt(rng.randint(max(request - 4, 0), request)), rng)
            assert driver.match(doomed) == sorted(shadow.intersection(doomed))
            removed = driver.remove(doomed)
            assert set(removed) == shadow.intersection(doomed) - pinned()
            leave(removed, "removed")
        assert driver.match() == sorted(shadow)

    counters = driver.cache.blocks
    assert counters.held == len(shadow)
    assert (counters.admitted, counters.evicted) == (totals["admitted"], totals["evicted"])
    assert totals["evicted"] or policy in SELECTIVE

    while uses:
        driver.release(uses.pop())
    fits, evicted = driver.make_room(capacity)
    assert (fits, sorted(evicted), driver.match()) == (True, sorted(shadow), [])


@pytest.mark.parametrize("policy", EVERY)
def test_matching_changes_nothing(policy):
    trace = drawn(1)
    watched, unwatched = Driver(trace, policy, 8), Driver(trace, policy, 8)
    for request in range(30):
        blocks = watched.prompt(request)[:8]
        watched.match(watched.prompt(request // 2))
        assert watched.arrive(request) == unwatched.arrive(request)
        assert watched.use(blocks) == unwatched.use(blocks)
        watched.release(blocks)
        unwatched.release(blocks)


@pytest.mark.parametrize("policy", [name for name in ADMITTING_ALL if name != "belady"])
@pytest.mark.parametrize("rule", ["prefix", "any"])
def test_belady_is_never_beaten(policy, rule):
    # A block is a whole chunk here: leaving out a partial chunk would be an admission filter.
    block_tokens = max(EVERY[policy].rules.chunk_tokens, 16)
    for seed in SEEDS:
        for capacity in capacities(seed):
            found = sum(hits(drawn(seed, 60, block_tokens), policy, capacity, rule))
            assert found <= most_hits(seed, capacity), (seed, capacity)


@pytest.mark.parametrize("policy", ONLINE)
@pytest.mark.parametrize("tiers_above", [[], [("lru", 3)]], ids=["alone", "exclusive"])
def test_hits_do_not_depend_on_later_requests(policy, tiers_above):
    for seed in SEEDS:
        for capacity in capacities(seed)[2::2]:
            tiers = [*tiers_above, (policy, capacity, "exclusive")]
            whole = replay(drawn(seed), *tiers, rule="any").hit_blocks
            for kept in (15, 30, 45):
                cut = replay(drawn(seed, kept), *tiers, rule="any").hit_blocks
                assert cut.tolist() == whole[:, :kept].tolist(), (seed, capacity, kept)


def early_moves(trace, policy, capacity, requests):
    driver, moves = Driver(trace, policy, capacity), []
    for request in range(requests):
        blocks = driver.prompt(request)[:capacity]
        moves.append((driver.arrive(request), driver.use(blocks)))
        driver.release(blocks)
    return moves


@pytest.mark.parametrize("policy", [*ONLINE, "belady"])
def test_only_an_oracle_picks_victims_by_later_requests(policy):
    """Hits alone can hide foresight: Belady's are the same wherever the trace is cut."""
    unchanged = all(
        early_moves(drawn(seed), policy, capacity, 25)
        == early_moves(drawn(seed, 25), policy, capacity, 25)
        for seed, capacity in [(0, 40), (1, 5), (5, 12)]
    )
    assert unchanged == (policy in ONLINE)


@pytest.mark.parametrize("policy", EVERY)
def test_a_second_replay_gives_the_same(policy):
    for seed in SEEDS:
        first, second = (as_lists(replay(drawn(seed), (policy, 12), rule="any")) for _ in range(2))
        assert first == second


@pytest.mark.parametrize("policy", ADMITTING_ALL)
def test_every_reuse_hits_when_everything_fits(policy):
    info = EVERY[policy]
    chunk = max(info.rules.chunk_tokens // 16, 1)
    for seed in SEEDS:
        seen, reused = set(), []
        for prompt in branching_prompts(seed):
            # No prompt has a partial block, so its last token lies in its last full one.
            usable = prompt[:-1] if info.rules.caps_last_token else prompt
            reused.append(len(seen.intersection(blocks_of(usable))) // chunk * chunk)
            seen.update(blocks_of(prompt[: len(prompt) // chunk * chunk]))
        snug = max(len(seen), 1) + chunk * info.rules.holds_partial_block
        for capacity in (snug if info.held_share == 1 else 2 * snug, 10**12):
            assert hits(drawn(seed), policy, capacity) == reused, (seed, capacity)
