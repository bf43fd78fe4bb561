"""The study's techniques on cases worked out by hand. The block at depth d costs 2d + 1."""

import pytest

from kvtune.errors import InputError
from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.interface import Setup
from kvtune.policies.spec import PolicySpec
from kvtune.sim.replay import Replayer
from tests.support.driver import Driver
from tests.support.replays import hits, replay, squared_cost, tier
from tests.support.traces import branching_prompts, letters, trace_of


def victims(prompts, policy, capacity, **columns):
    """Return the letters that each request evicts, sorted. A letter must name one block."""
    trace = trace_of(letters(prompts), **columns)
    driver, names, evicted = Driver(trace, policy, capacity), {}, []
    for request, word in enumerate(prompts.split()):
        blocks = driver.prompt(request)
        names.update(zip(blocks, word, strict=True))
        driver.arrive(request)
        evicted.append("".join(sorted(names[block] for block in driver.use(blocks)[0])))
        driver.release(blocks)
    return evicted


def entries(trace, policy, capacity):
    return Replayer(trace, squared_cost(trace)).run([tier(policy, capacity)]).metadata_entries[0]


def test_random_compute_evicts_the_lowest_cost_for_its_age():
    # At Y, ABC are 3 accesses old and X is 2: cost / age is 1/3, 3/3, 5/3 and 1/2.
    # At Z, B and C have 3/4 and 5/4, X 1/3 and Y 1/2.
    assert victims("ABC X Y Z", "random-compute", 4) == ["", "", "A", "X"]


def test_a_victim_is_the_best_of_as_many_blocks_as_are_sampled():
    # The lowest of 9 ranks out of 99 is 100 / 10 on average, with a deviation of 8.5.
    trace = trace_of([list(range(99))])
    ranks = []
    for seed in range(100):
        driver = Driver(trace, f"random-compute:samples=9:seed={seed}", 99)
        driver.use(range(99))
        driver.release(range(99))
        ranks.append(driver.make_room(1)[1][0] + 1)
    assert sum(ranks) / len(ranks) == pytest.approx(10, abs=3)


def test_belady_compute_gives_up_a_cheap_block_that_is_needed_sooner():
    # At Y, ABC return in 1 access and X in 4: time / cost is 1, 1/3, 1/5 and 4.
    assert victims("ABC X Y ABC X", "belady-compute", 4)[2] == "X"
    # Now X returns in 1 and ABC in 2: 2, 2/3, 2/5 and 1. Belady would give up C.
    assert victims("ABC X Y X ABC", "belady-compute", 4)[2] == "A"


def test_partial_node_scores_the_middle_of_a_chunk_and_takes_its_shallow_end():
    # ABCD is 4 accesses old and X is 3, at cost / age 1/3. By blocks, A has 1/4 and then B 3/4.
    assert victims("ABCD X YZ", "partial-node:chunk_tokens=16", 5)[2] == "AX"
    assert victims("ABCD X Y", "partial-node:chunk_tokens=16", 5)[2] == "A"
    # As one chunk, ABCD is scored at C: 5/3 against X's 1/2.
    assert victims("ABCD X Y", "partial-node:chunk_tokens=64", 5)[2] == "X"
    assert victims("ABCD XY", "partial-node:chunk_tokens=64", 4)[1] == "AB"


def test_partial_node_takes_from_an_interior_node():
    # ABX splits off CD. AB, scored at B, has 3/2; X has 5/2 and CD, scored at D, 7/5.
    assert victims("ABCD ABX Y", "partial-node:chunk_tokens=32", 5)[2] == "C"
    # Once all are used again, AB has 3/2, CD 7/2 and X 5/6. At YZ, X has 5/7 and AB 3/3.
    assert victims("ABCD ABX ABCD Y", "partial-node:chunk_tokens=32", 5)[3] == "X"
    assert victims("ABCD ABX ABCD YZ", "partial-node:chunk_tokens=32", 5)[3] == "AX"


@pytest.mark.parametrize("policy", ["lru", "random-compute", "partial-node"])
def test_probation_keeps_one_off_prompts_from_a_reused_block(policy):
    trace = trace_of(letters("AAVWXYZA"))
    assert hits(trace, policy, 4)[-1] == 0
    assert hits(trace, f"{policy}:probation=0.5", 4)[-1] == 1


@pytest.mark.parametrize("policy", ["lru", "random-compute", "partial-node"])
def test_a_ghost_returns_to_the_main_cache_until_it_is_forgotten(policy):
    # There are two ghosts. A is one after E, and is forgotten after G.
    assert hits(trace_of(letters("ABCDEAVWXYZA")), f"{policy}:probation=0.5", 4)[-1] == 1
    assert hits(trace_of(letters("ABCDEFGAVWXYZA")), f"{policy}:probation=0.5", 4)[-1] == 0


def test_the_main_cache_gives_way_once_it_is_over_its_share():
    assert victims("A A B B C C D E", "lru:probation=0.5", 4)[-1] == "A"
    assert victims("A A B B C D E", "lru:probation=0.5", 4)[-1] == "C"


@pytest.mark.parametrize(
    ("granularity", "expected", "peak_entries"),
    [
        ("block", "F", 7),
        ("chunk:chunk_tokens=32", "EF", 4),
        ("chunk:chunk_tokens=33", "DEF", 3),
        ("node", "BCDEF", 3),
        ("conversation", "ABCDEF", 2),
    ],
)
def test_a_victim_goes_whole(granularity, expected, peak_entries):
    prompts, policy, columns = (
        "A ABCDEF X Y",
        f"lru:granularity={granularity}",
        {"conversations": list("aaxy")},
    )
    assert victims(prompts, policy, 7, **columns)[-1] == expected
    assert entries(trace_of(letters(prompts), **columns), policy, 7) == peak_entries


def test_a_node_is_split_only_once_a_prompt_branches_in_it():
    assert victims("ABCD X ABY", "lru:granularity=node", 4)[1] == "ABCD"
    assert victims("ABCD ABY", "lru:granularity=node", 4)[1] == "CD"


def test_a_shared_prefix_stays_with_the_conversation_that_used_it_last():
    prompts, policy = "S SAB SX SABC Z", "lru:granularity=conversation"
    assert victims(prompts, policy, 5, conversations=list("sabaz"))[-1] == "X"
    assert victims("SAB SX Z", policy, 4, conversations=list("abz"))[-1] == "AB"


def test_conversations_are_inferred_where_the_trace_has_none():
    assert victims("AB ABCD X Y", "lru:granularity=conversation", 5)[-1] == "ABCD"


def test_a_lower_tier_knows_whose_blocks_it_gets():
    # AB is demoted by two other conversations, a block each, and still goes whole, for W.
    trace = trace_of(letters("AB X Y Z W AB"), conversations=list("axyzwa"))
    tiers = [("lru", 2), ("lru:granularity=conversation", 3, "exclusive")]
    assert replay(trace, *tiers, rule="any").hit_blocks[1, -1] == 0
    assert replay(trace, tiers[0], ("lru", 3, "exclusive")).hit_blocks[1, -1] == 1


def test_chunks_of_one_block_are_plain_lru():
    for seed in range(6):
        trace = trace_of(branching_prompts(seed))
        for capacity in (3, 12, 40):
            chunked = hits(trace, "lru:granularity=chunk:chunk_tokens=16", capacity)
            assert chunked == hits(trace, "lru", capacity)


@pytest.mark.parametrize("policy", ["lru:granularity=node", "partial-node"])
def test_entries_are_the_nodes_of_the_radix_tree_so_far(policy):
    prompts = letters("ABCDEF ABCDEF ABCX AB ABCDEFGH")
    found = [entries(trace_of(prompts[:kept]), policy, 20) for kept in range(1, 6)]
    assert found == [1, 1, 3, 4, 5]


def test_a_block_on_probation_is_an_entry():
    assert entries(trace_of(letters("ABC X")), "lru:granularity=node:probation=0.5", 9) == 4


def test_default_parameters_build_the_run_level_lru():
    trace = trace_of(letters("AB"))
    setup = Setup(trace, 2, squared_cost(trace))
    assert type(PolicySpec.parse("lru:granularity=block:probation=0").build(setup)) is Lru
    with pytest.raises(InputError, match="chunk_tokens does nothing with granularity=block"):
        PolicySpec.parse("lru:chunk_tokens=64").build(setup)
