"""One cache of each policy against its block-by-block reference, request by request."""

import json

import pytest

from tests.support.reference_policies import REFERENCES
from tests.support.reference_replay import as_lists, reference_ledger
from tests.support.replays import hits, replay
from tests.support.shared_data import generated_lines, generated_trace
from tests.support.traces import branching_prompts, capacities_for, letters, trace_of


@pytest.mark.parametrize("policy", REFERENCES)
@pytest.mark.parametrize("rule", ["prefix", "any"])
def test_drawn_traces(policy, rule):
    for seed in range(8):
        prompts = branching_prompts(seed)
        trace = trace_of(prompts, extra_tokens=seed)
        for capacity in capacities_for(prompts):
            expected = reference_ledger(prompts, (policy, capacity), rule=rule)
            found = as_lists(replay(trace, (policy, capacity), rule=rule))
            assert found == expected, (seed, capacity)


@pytest.mark.parametrize("policy", REFERENCES)
def test_the_edge_trace(policy):
    lines = generated_lines("edge.jsonl.gz")
    prompts = [row["hash_ids"][: row["input_length"] // 512] for row in map(json.loads, lines)]
    for capacity in (4, 30):
        ledger = replay(generated_trace("edge"), (policy, capacity), rule="any")
        assert as_lists(ledger) == reference_ledger(prompts, (policy, capacity), rule="any")


def test_the_drawn_traces_hold_the_hard_cases():
    drawn = [branching_prompts(seed) for seed in range(8)]
    assert any([] in prompts for prompts in drawn)
    assert all(max(map(len, prompts)) > capacities_for(prompts)[0] for prompts in drawn)
    assert any(
        max(reference_ledger(prompts, ("s3fifo", capacity), rule="any")["holes"])
        for prompts in drawn
        for capacity in capacities_for(prompts)
    )


@pytest.mark.parametrize("policy", REFERENCES)
def test_a_request_larger_than_the_cache_keeps_its_leading_blocks(policy):
    assert hits(trace_of(letters("X ABCDE ABCDE X")), policy, 3, "any") == [0, 0, 3, 0]


@pytest.mark.parametrize("policy", REFERENCES)
def test_a_partial_block_neither_hits_nor_takes_room(policy):
    trace = trace_of([[1], [], [], [1]], extra_tokens=15)
    assert hits(trace, policy, 1) == [0, 0, 0, 1]
