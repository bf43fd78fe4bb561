import pytest

from kvtune.errors import InputError
from tests.support.reference_hicache import HiCache
from tests.support.replays import hits, replay
from tests.support.traces import branching_prompts, letters, trace_of

CLASSES = {
    "sglang-lru": lambda node: 0,
    "sglang-lfu": lambda node: node.hits,
    "sglang-slru:protected_threshold=3": lambda node: node.hits >= 3,
    "sglang-tlru:threshold=70:next_prompt_estimate=10": (
        lambda node: 16 * node.start < max(0, 16 * node.reach + 10 - 70)
    ),
}
HOST_TIERS = {
    "through": ("", "write-through"),
    "selective": (":write=selective", "write-through"),
    "back": ("", "exclusive"),
}


@pytest.mark.parametrize("write", HOST_TIERS)
@pytest.mark.parametrize("policy", CLASSES)
def test_two_tiers_hit_as_one_tree_does(policy, write):
    (option, placement), host_hits = HOST_TIERS[write], 0
    for seed in range(30):
        prompts = branching_prompts(seed, 120)
        gpu_blocks = max(map(len, prompts)) + 1 + seed % 5
        host_blocks = gpu_blocks + 3 * (seed % 7)
        reference = HiCache(CLASSES[policy], gpu_blocks, host_blocks, write)
        expected = [list(reference.serve(prompt)) for prompt in prompts]
        tiers = (policy, gpu_blocks), (policy + option, host_blocks, placement)
        ledger = replay(trace_of(prompts, extra_tokens=1), *tiers)
        assert ledger.hit_blocks.T.tolist() == expected, seed
        host_hits += ledger.hit_blocks[1].sum()
    assert host_hits


def test_a_host_full_of_what_the_gpu_holds_stores_no_more():
    trace = trace_of(letters("A B CD E"), extra_tokens=1)
    ledger = replay(trace, ("sglang-lru", 5), ("sglang-lru", 3))
    assert ledger.written_blocks[1].tolist() == [1, 1, 1, 1]  # C alone; E replaces A


def test_a_leaf_goes_whole():
    trace = trace_of(letters("ABC X ABC"), extra_tokens=1)
    assert hits(trace, "sglang-lru", 4) == [0, 0, 0]


def test_the_file_store_trims_to_nine_tenths():
    # The 21st block brings it down to 18, so the three oldest go.
    prompts = [[block] for block in range(21)]
    for probe, hit_blocks in ((2, 0), (3, 1)):
        trace = trace_of([*prompts, [probe]], extra_tokens=1)
        ledger = replay(trace, ("lru", 1), ("sglang-file", 20))
        assert ledger.hit_blocks[1, -1] == hit_blocks


@pytest.mark.parametrize(
    ("tiers", "message"),
    [
        ([("sglang-tlru:threshold=512", 4)], "Raise the threshold"),
        ([("sglang-lru:write=selective", 4)], "DRAM tier"),
        ([("lru", 4), ("sglang-lru:write=selective", 8)], "DRAM tier"),
        ([("sglang-lru", 4), ("sglang-lru:write=selective", 8, "exclusive")], "DRAM tier"),
    ],
)
def test_what_sglang_cannot_do_is_refused(tiers, message):
    with pytest.raises(InputError, match=message):
        replay(trace_of(letters("AB")), *tiers)
