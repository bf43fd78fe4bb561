import pytest

from kvtune.errors import InputError
from tests.support.replays import hits, replay
from tests.support.traces import letters, trace_of


@pytest.mark.parametrize(("extra_tokens", "hit_blocks"), [(0, 2), (1, 3)])
def test_the_last_token_is_never_a_hit(extra_tokens, hit_blocks):
    trace = trace_of(letters("ABC ABC"), block_tokens=64, extra_tokens=extra_tokens)
    assert hits(trace, "vllm-lru", 10) == [0, hit_blocks]


@pytest.mark.parametrize(("extra_tokens", "hit_blocks"), [([1, 0, 1], 2), ([1, 1, 1], 1)])
def test_a_partial_block_takes_a_slot(extra_tokens, hit_blocks):
    trace = trace_of(letters("AB X AB"), block_tokens=64, extra_tokens=extra_tokens)
    assert hits(trace, "vllm-lru", 3) == [0, 0, hit_blocks]


def test_only_whole_chunks_are_stored_and_hit():
    # vLLM's block is four of these. The third prompt leaves the second within a chunk.
    ledger = replay(trace_of(letters("ABCDEF ABCDEFGHI ABCDEFGXY")), ("vllm-lru", 100))
    assert ledger.hit_blocks.tolist() == [[0, 4, 4]]
    assert ledger.written_blocks[0, :2].tolist() == [4, 4]


def test_nothing_is_demoted_out_of_vllms_dram():
    tiers = [("vllm-lru", 2), ("vllm-offload-lru", 2), ("lru", 2, "exclusive")]
    with pytest.raises(InputError, match="below vllm-offload-lru can't be exclusive"):
        replay(trace_of(letters("AB AB")), *tiers)


def test_a_lower_tier_without_the_cap_serves_the_last_block():
    trace = trace_of(letters("ABC ABC"), block_tokens=64)
    assert replay(trace, ("vllm-lru", 9), ("lru", 9)).hit_blocks[:, 1].tolist() == [2, 1]
    assert replay(trace, ("sglang-lru", 9), ("sglang-lru", 9)).hit_blocks[:, 1].tolist() == [2, 0]
