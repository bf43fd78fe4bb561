import random
from itertools import combinations

import pytest

from kvtune.live.prompts import Prompts
from kvtune.traces.shaping import with_output
from kvtune.traces.shaping.output import prompts_only
from tests.support.traces import branching_prompts, trace_of


def in_common(a, b):
    return [*(x == y for x, y in zip(a, b, strict=False)), False].index(False)


def tokens_of(trace):
    prompts = Prompts(trace)
    return [prompts.of(request).tolist() for request in range(len(trace))]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("block_tokens", [1, 4])
def test_two_prompts_share_their_common_blocks_and_not_a_token_more(seed, block_tokens):
    blocks = branching_prompts(seed)
    extra = random.Random(seed).choices(range(block_tokens), k=len(blocks))
    tokens = tokens_of(trace_of(blocks, block_tokens=block_tokens, extra_tokens=extra))
    for ids, more, prompt in zip(blocks, extra, tokens, strict=True):
        assert len(prompt) == max(len(ids) * block_tokens + more, 1)
        assert 1000 <= min(prompt) <= max(prompt) < 30_000
    for a, b in combinations(range(len(blocks)), 2):
        shared_blocks = in_common(blocks[a], blocks[b])
        assert in_common(tokens[a], tokens[b]) == shared_blocks * block_tokens


def test_more_branches_than_ids_share_at_most_their_first_token():
    tokens = tokens_of(trace_of([[n] for n in range(30_000)], block_tokens=4))
    assert len({prompt[0] for prompt in tokens}) == 29_000
    assert len({tuple(prompt) for prompt in tokens}) == 30_000


def test_another_run_has_other_blocks():
    trace = trace_of(branching_prompts(0))
    first, second = ({tuple(p[:16]) for p in tokens_of(trace) if len(p) > 1} for _ in range(2))
    assert not first & second


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("reused", [False, True])
def test_taking_the_output_off_gives_the_prompts_back(seed, reused):
    prompts = branching_prompts(seed)
    trace = trace_of(prompts, output_tokens=random.Random(seed).choices([0, 20, 70], k=60))
    extended = with_output(trace, reused)
    if not reused:
        assert prompts_only(extended).fingerprint == trace.fingerprint
    tokens = tokens_of(prompts_only(extended))
    for a, b in combinations(range(len(prompts)), 2):
        shared_tokens = 16 * in_common(prompts[a], prompts[b])
        assert in_common(tokens[a], tokens[b]) == shared_tokens
