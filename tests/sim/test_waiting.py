"""Cache-aware admission, by hand: a token takes 1 ms to compute."""

import numpy as np
import pytest

from kvtune.engines.engine import Batching
from kvtune.records.choices import SchedulePolicy
from tests.support.serving import served_roundly

LPM = {"schedule_policy": SchedulePolicy.LPM}


def admission_order(prompts, times_ms, *tiers, output_tokens=1, seats=1, **sorting):
    batching = Batching(8192, seats, **sorting)
    run = served_roundly(prompts, times_ms, *tiers, output_tokens=output_tokens, batching=batching)
    return [prompts.split()[n] for n in np.argsort(run.requests.admitted_s, kind="stable")]


@pytest.mark.parametrize(
    ("sorting", "pages", "order"),
    [
        ({}, 18, "X A ABC Y"),
        (LPM, 100, "ABC A X Y"),
        ({"cache_aware_admission_window": 64}, 18, "ABC A X Y"),
        ({"cache_aware_admission_window": 2}, 18, "A ABC X Y"),  # X loses to each in turn
        ({"cache_aware_admission_window": 64}, 22, "X A ABC Y"),  # less than half is in use
    ],
)
def test_the_longest_hit_goes_first(sorting, pages, order):
    # The long answer holds 10 pages and one of two seats. The others take the second in turn.
    prompts, outputs = "AB LMNOPQRST X A ABC Y", [1, 80, 1, 1, 1, 1]
    found = admission_order(
        prompts, [0, 1000, *[1920] * 4], ("lru", pages), output_tokens=outputs, seats=2, **sorting
    )
    assert found[2:] == order.split()


@pytest.mark.parametrize(("waiting", "second"), [(128, "A"), (129, "X")])
def test_sglang_sorts_no_more_than_128(waiting, second):
    prompts = "A " + "X " * (waiting - 1) + "A"
    assert admission_order(prompts, [0] + [1000] * waiting, **LPM)[1] == second


def test_sglang_counts_hits_in_dram():
    # CDE pushes AB out of HBM.
    tiers = ("lru", 4), ("lru", 100)
    assert admission_order("AB CDE C AB", [0, 1000, 2000, 2000], *tiers, **LPM)[2:] == ["AB", "C"]


def test_a_preempted_request_keeps_its_place():
    # A takes the last of five pages, and B is preempted. A's fourth page then evicts a page of
    # B's, and its own block stays, so ACDE hits at least as much as B.
    outputs = {"output_tokens": [250, 250, 1]}
    run = served_roundly(
        "A B ACDE", [0, 0, 500], ("lru", 5), batching=Batching(8192, 9, **LPM), **outputs
    )
    assert run.counts["preemptions"] == 1
    assert run.requests.last_token_s[1] <= run.requests.admitted_s[2]


def test_a_request_that_the_scheduler_has_not_seen_holds_up_no_other():
    # Steps of 1 ms run from 110 ms. X, sent at 200.5 ms, misses the one that is already
    # scheduled, and starts at 202 ms. A would sort ahead of it, but came a step later.
    batching, outputs = Batching(8192, 9, **LPM), [500, 1, 1]
    run = served_roundly("A X A", [0, 200.5, 201.5], batching=batching, output_tokens=outputs)
    assert run.requests.admitted_s[1:] == pytest.approx([0.202, 0.202 + 0.111])
