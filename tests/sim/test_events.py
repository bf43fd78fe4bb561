"""The order of a fleet's events: answers that cause arrivals, and steps that are skipped."""

import random

import numpy as np
import pytest

from kvtune.engines.engine import Batching
from kvtune.records.choices import RouterName
from kvtune.traces.shaping import with_output
from tests.support.serving import ROUND_COST, in_ms, served, served_roundly
from tests.support.traces import branching_prompts, letters, trace_of


def turns(times_ms, conversations="xxx", **fleet):
    """Each takes 110 ms to its first token, and 10 ms more to its last."""
    options = {"output_tokens": 11, "conversations": list(conversations)}
    return served_roundly("A B C", times_ms, arrivals="after-answer", **options, **fleet)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_turn_waits_for_the_last_answer_and_for_its_own_time(replicas):
    run = turns([0, 0, 5000], replicas=replicas, router="round-robin")
    assert in_ms(run.entry_s) == [0, 120, 5000]
    assert in_ms(run.late_s) == [0, 120, 0]
    assert in_ms(run.ttft_s) == [110, 110, 110]


def test_a_turn_waits_for_no_other_conversation():
    assert in_ms(turns([0, 1, 2], "xyx", replicas=2).entry_s) == [0, 1, 120]


def test_a_turn_is_sent_once_the_answer_has_passed_the_front_end():
    run = turns([0, 0, 0], cost=ROUND_COST.overridden(front_end_s=0.03))
    assert in_ms(run.e2e_s) == [150, 150, 150]
    assert in_ms(run.sent_s) == [0, 150, 300]


def test_a_turn_waits_for_the_decode_replica():
    # 110 ms of prefill, 55 of transfer, and 11 steps.
    assert in_ms(turns([0, 0, 0], decoders=1).entry_s) == [0, 176, 352]


def test_nobody_waits_for_a_request_that_is_refused():
    trace = trace_of(letters("ABC D"), conversations=["x", "x"])
    run = served(trace, ("lru", 2), arrivals="after-answer")
    assert (run.was_served.tolist(), run.entry_s[1]) == ([False, True], 1)


@pytest.mark.parametrize("seed", range(40))
def test_skipping_ahead_changes_nothing(seed):
    rng, prompts = random.Random(seed), branching_prompts(seed)
    trace = trace_of(
        prompts,
        times_s=np.cumsum([rng.choice([0, 0.003, 0.2]) for _ in prompts]),
        extra_tokens=[rng.randrange(1, 16) for _ in prompts],
        output_tokens=[rng.choice([0, 1, 20, 70]) for _ in prompts],
    )
    trace = with_output(trace, reused=rng.random() < 0.5)
    pages = trace.longest_blocks + rng.randint(1, 12)
    tiers = [("vllm-lru", pages), ("lru", 40, rng.choice(["write-through", "exclusive"]))]
    fleet = {
        "batching": Batching(rng.choice([7, 500]), rng.choice([2, 99]), rng.random() < 0.7),
        "replicas": rng.choice([1, 3]),
        "router": rng.choice(list(RouterName)),
    }
    quick = served(trace, *tiers, **fleet)
    single = served(trace, *tiers, skips_ahead=False, **fleet)
    assert quick.counts == single.counts
    assert quick.requests.tolist() == single.requests.tolist()
    assert quick.gaps.counts.tolist() == single.gaps.counts.tolist()
    assert quick.timeline.integrals == pytest.approx(single.timeline.integrals)


@pytest.mark.parametrize("policy", ["forecast", "workload-aware:turn_classes=1"])
def test_a_replica_learns_only_from_its_own_requests(policy):
    """Whatever the other replica is sent, the first one hits the same.

    A request's turn belongs to the request, wherever the earlier ones went, so it is left out.
    """
    own = [prompt for seed in range(6) for prompt in branching_prompts(seed) if prompt]

    def hits_beside(others):
        mixed = [prompt for pair in zip(own, others, strict=True) for prompt in pair]
        trace = trace_of(mixed, extra_tokens=1)
        pages = max(map(len, own)) + 8
        run = served(trace, (policy, pages), replicas=2, router="round-robin")
        return run.requests.hit_tokens[::2].tolist()

    assert len(own) > 128
    assert hits_beside(own[::-1]) == hits_beside([[10**6 + n] for n in range(len(own))])
