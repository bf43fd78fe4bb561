"""What couples replicas: answers that cause arrivals, and tiers that they share."""

import random

import numpy as np
import pytest

from kvtune.engines.engine import Batching
from kvtune.records.choices import RouterName
from kvtune.traces.shaping import with_output
from tests.support.advice import COLD_S, COST
from tests.support.serving import served
from tests.support.traces import branching_prompts, letters, trace_of


def test_an_answer_causes_an_arrival():
    # One client sends three prompts that the trace has at 0, 0 and 5 s, to two replicas in turn.
    trace = trace_of([[n] * 16 for n in range(3)], times_s=[0, 0, 5], block_tokens=512)
    fleet = {"replicas": 2, "router": "round-robin"}
    run = served(trace, ("lru", 90), waits_for=np.array([-1, 0, 1]), **fleet)
    assert run.entry_s == pytest.approx([0, COLD_S, 5], abs=1e-4)
    assert run.requests.last_token_s == pytest.approx([COLD_S, 2 * COLD_S, 5 + COLD_S], abs=2e-4)


def test_nobody_waits_for_a_request_that_is_refused():
    run = served(trace_of(letters("ABC D")), ("lru", 2), waits_for=np.array([-1, 0]))
    assert (run.was_served.tolist(), run.entry_s[1]) == ([False, True], 1)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_shared_tier_serves_what_another_replica_computed(is_shared):
    trace = trace_of(letters("AB AB"), extra_tokens=1)
    below = ("lru", 9, "write-through", is_shared)
    run = served(trace, ("lru", 4), below, replicas=2, router="round-robin")
    assert run.ledger.hit_blocks.tolist() == [[0, 0], [0, 2 * is_shared]]


def test_replicas_queue_for_a_shared_link():
    # Replicas 1 and 2 both load the 1 GiB that replica 0 computed.
    trace = trace_of([[7] * 16] * 3, times_s=[0, 1, 1], block_tokens=512, extra_tokens=1)
    below = ("lru", 90, "write-through", True)
    run = served(trace, ("lru", 20), below, replicas=3, router="round-robin")
    load_s = COST.load_time_s("dram", 8192)
    assert run.requests.ready_s[1:] - 1 == pytest.approx([load_s, 2 * load_s])


@pytest.mark.parametrize("seed", range(40))
def test_skipping_ahead_changes_nothing(seed):
    """A fleet whose requests may wait for answers takes every step singly, in turn."""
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
    single = served(trace, *tiers, waits_for=np.full(len(trace), -1), **fleet)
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
