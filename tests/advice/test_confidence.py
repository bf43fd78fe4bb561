import random
from types import SimpleNamespace

import numpy as np
import pytest

from kvtune.advice.confidence import Judge
from kvtune.records.choices import Objective
from tests.support.advice import advise
from tests.support.traces import trace_of


class Given(dict):
    """Stands in for Trials, with each plan's times and hits written out."""

    def __init__(self, **plans):
        for name, values in plans.items():
            values = np.array(values, float)
            self[name] = SimpleNamespace(prefill_s=values, ttft_s=values, hit_tokens=values)
        self.base = SimpleNamespace(plan=name)


def test_a_steady_gain_has_no_spread():
    judge = Judge(Given(new=[9] * 100, old=[10] * 100), Objective.PREFILL_TIME)
    gain = judge.gain("new", "old")
    assert [gain.ratio, gain.later_ratio, gain.low_ratio, gain.high_ratio] == pytest.approx(
        [0.1] * 4
    )
    assert judge.gain("old", "new", Objective.HIT_RATIO).ratio == pytest.approx(0.1)
    assert judge.confirms("new", "old", 0.09)
    assert not judge.confirms("new", "old", 0.11)


def test_a_gain_from_one_burst_is_not_confirmed():
    judge = Judge(Given(new=[10] * 98 + [0, 0], old=[10] * 100), Objective.PREFILL_TIME)
    gain = judge.gain("new", "old")
    assert (gain.ratio, gain.later_ratio, gain.low_ratio) == pytest.approx((0.02, 0.05, 0))
    assert judge.tuning_gain("new", "old") == 0
    assert not judge.confirms("new", "old", 0.01)


def test_a_gain_that_ends_with_the_tuning_part_is_not_confirmed():
    judge = Judge(Given(new=[5] * 60 + [10] * 40, old=[10] * 100), Objective.PREFILL_TIME)
    assert judge.tuning_gain("new", "old") == 0.5
    assert not judge.confirms("new", "old", 0)


def test_the_tail_is_the_99th_percentile():
    times = np.random.default_rng(0).permutation(1000) + 1
    judge = Judge(Given(new=np.minimum(times, 495), old=times), Objective.TAIL_TTFT)
    assert judge.whole_gain("new", "old") == pytest.approx(1 - 495 / 990)
    gain = judge.gain("new", "old")
    assert 0.48 < gain.low_ratio < gain.high_ratio < 0.51


def test_a_very_short_trace_has_no_interval():
    judge = Judge(Given(new=[1] * 5, old=[2] * 5), Objective.PREFILL_TIME)
    assert judge.gain("new", "old").low_ratio is None
    assert not judge.confirms("new", "old", 0)


def stack_model(seed, reuse_chance):
    """Synthetic: a reuse's depth in the LRU stack is geometric, which makes LRU optimal."""
    rng, stack, prompts = random.Random(seed), [], []
    for number in range(1000):
        depth = int(rng.expovariate(1 / 40))
        reuses = rng.random() < reuse_chance and depth < len(stack)
        stack.insert(0, stack.pop(depth) if reuses else number)
        prompts.append([4 * stack[0] + block for block in range(4)])
    return trace_of(prompts, block_tokens=512, extra_tokens=7)


@pytest.mark.parametrize("reuse_chance", [0.8, 0])
@pytest.mark.parametrize(
    ("engine", "sizes"),
    [
        ("vllm", {"hbm": "40blocks", "dram": "160blocks"}),
        ("sglang", {"hbm": "120blocks"}),
        ("any", {"hbm": "120blocks"}),
    ],
)
def test_noise_is_not_a_reason_to_switch(engine, sizes, reuse_chance):
    reports = [advise(stack_model(seed, reuse_chance), engine, **sizes) for seed in range(20)]
    assert all(report.screened for report in reports)
    assert sum(report.recommended != report.default for report in reports) <= 1
