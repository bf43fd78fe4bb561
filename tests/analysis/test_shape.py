import math
import random
from collections import Counter

import pytest

from kvtune.analysis import shape
from kvtune.analysis.accounting import Accounting
from kvtune.analysis.analyze import analyze
from kvtune.analysis.reuses import find_reuses
from kvtune.records.analysis import Spread
from tests.support.traces import blocks_of, branching_prompts, letters, trace_of


@pytest.mark.parametrize("seed", range(10))
def test_reuse_time_and_new_blocks_match_a_dict_of_last_uses(seed):
    prompts = branching_prompts(seed)
    times_s = sorted(random.Random(seed).choices(range(500), k=len(prompts)))
    last_use_s, waits_s, new_blocks = {}, [], []
    for blocks, now_s in zip(map(blocks_of, prompts), times_s, strict=True):
        waits_s += [now_s - last_use_s[block] for block in blocks if block in last_use_s]
        new_blocks.append(sum(block not in last_use_s for block in blocks))
        last_use_s |= dict.fromkeys(blocks, now_s)
    ranked = [sorted(waits_s)[math.ceil(len(waits_s) * p / 100) - 1] for p in (50, 90, 99, 100)]

    trace = trace_of(prompts, times_s=times_s)
    found = shape.reuse_time_s(trace, find_reuses(trace))
    assert [found.p50, found.p90, found.p99, found.max] == ranked
    assert found.mean == pytest.approx(sum(waits_s) / len(waits_s))
    assert shape.new_blocks(trace, find_reuses(trace)).tolist() == new_blocks


@pytest.mark.parametrize("seed", range(10))
def test_one_off_blocks_match_a_count_of_uses(seed):
    prompts = branching_prompts(seed)
    uses = Counter(block for prompt in prompts for block in blocks_of(prompt))
    expected = [sum(uses[block] == 1 for block in blocks_of(prompt)) for prompt in prompts]
    assert shape.one_off_blocks(trace_of(prompts)).tolist() == expected


def test_reuse_time_counts_blocks_not_requests():
    # A, B and C wait 2 s, and then A waits 10 s.
    analysis = analyze(Accounting(trace_of(letters("ABC ABCD AX"), times_s=[0, 2, 12])))
    assert analysis.reuse_time_s == Spread(mean=4, p50=2, p90=10, p99=10, max=10)
    assert analysis.blocks_used_once_ratio == 2 / 5


@pytest.mark.parametrize("text", ["A", "AB CD"])
def test_a_trace_without_reuse(text):
    prompts = letters(text)
    analysis = analyze(Accounting(trace_of(prompts, times_s=[0] * len(prompts))))
    assert analysis.unlimited.hit_blocks == 0
    assert analysis.reuse_time_s is None
    assert analysis.blocks_used_once_ratio == 1
    assert analysis.conversations.turn_gap_s is None
