"""One store for a fleet, by hand: a token takes 1 ms to compute and 0.5 ms to load."""

import pytest

from kvtune.errors import InputError
from tests.support.serving import deployment, in_ms, served_roundly


def store(blocks=100, policy="lru"):
    return policy, blocks, "write-through", True


def in_turn(prompts, times_ms, *lower, replicas=2):
    tiers = ("lru", 100), *(lower or [store()])
    return served_roundly(prompts, times_ms, *tiers, replicas=replicas, router="round-robin")


@pytest.mark.parametrize("policy", ["lru", "mooncake-lru", "vllm-offload-lru", "forecast"])
def test_a_replica_hits_what_another_has_computed(policy):
    # The second loads 200 tokens in 100 ms, and computes 110.
    run = in_turn("AB ABC", [0, 1000], store(policy=policy))
    assert run.ledger.hit_blocks.tolist() == [[0, 0], [0, 2]]
    assert run.ledger.written_blocks[1].tolist() == [2, 1]
    assert in_ms(run.ttft_s) == [210, 100 + 110]


def test_a_replicas_own_lower_tier_is_not_shared():
    assert not in_turn("AB ABC", [0, 1000], ("lru", 100)).ledger.hit_blocks.any()


@pytest.mark.parametrize(("second_ms", "hit_tokens"), [(209, 0), (211, 200)])
def test_a_prompt_is_found_only_once_its_prefill_has_ended(second_ms, hit_tokens):
    assert in_turn("AB AB", [0, second_ms]).requests.hit_tokens.tolist() == [0, hit_tokens]


def test_replicas_queue_for_the_link():
    # Each load takes 100 ms. The last waits 80 ms for the one before.
    run = in_turn("AB AB AB", [0, 1000, 1020], replicas=3)
    assert in_ms(run.ttft_s) == [210, 100 + 10, 80 + 100 + 10]
    assert in_ms(run.link_busy_s) == [0, 200]


def test_a_replica_loads_only_what_its_own_tiers_lack():
    run = in_turn("A ABC ABC", [0, 1000, 2000], ("lru", 100), store())
    assert run.ledger.hit_blocks.tolist() == [[0, 0, 1], [0, 0, 0], [0, 1, 2]]


@pytest.mark.parametrize(("blocks", "hit_blocks"), [(4, 0), (5, 1), (6, 2)])
def test_all_replicas_evict_from_one_size(blocks, hit_blocks):
    # Three replicas write six blocks. B is the oldest, and then A.
    run = in_turn("AB CD EF AB", [0, 1000, 2000, 3000], store(blocks), replicas=4)
    assert run.ledger.hit_blocks[1].tolist() == [0, 0, 0, hit_blocks]


def test_a_hit_on_one_replica_keeps_a_block_for_the_others():
    run = in_turn("A B A C A B", range(0, 6000, 1000), store(2), replicas=6)
    assert run.ledger.hit_blocks[1].tolist() == [0, 0, 1, 0, 1, 0]


def test_its_size_counts_once():
    fleet = deployment(("lru", 10), store(400), replicas=4)
    assert fleet.cache_blocks == 100
    assert fleet.plan.pooled(4).capacities_blocks == {"hbm": 40, "shared": 400}
    assert fleet.tier_bytes(16)["shared"] == 400 * 16 * 131_072


@pytest.mark.parametrize(("policy", "hit_blocks"), [("lru", 1), ("mooncake-lru", 0)])
def test_mooncake_evicts_before_it_is_full(policy, hit_blocks):
    # 19 of 20 blocks reach its watermark of 95%, so the oldest goes.
    run = in_turn("A BCDEFGHIJKLMNOPQRS A", [0, 1000, 5000], store(20, policy), replicas=3)
    assert run.ledger.hit_blocks[1].tolist() == [0, 0, hit_blocks]


def test_it_cannot_be_exclusive():
    with pytest.raises(InputError, match="can't be exclusive"):
        in_turn("A A", [0, 1], ("lru", 9, "exclusive", True))
