"""When a request gets its first step: clients, asynchronous scheduling and SGLang's order."""

import numpy as np
import pytest

from kvtune.engines.engine import Batching
from tests.support.advice import COST
from tests.support.serving import served
from tests.support.traces import trace_of

POOL = ("lru", 1000)
STEP_S = float(COST.step_s(np.array([1]))[0])


def prompts(count):
    return [[100 * request + block for block in range(4)] for request in range(count)]


def steps_to_first_token(**batching):
    """The second request comes in the middle of the first one's 10th step."""
    trace = trace_of(prompts(2), times_s=[0, 9.7 * STEP_S], output_tokens=[100, 1])
    rows = served(trace, POOL, batching=Batching(8192, 8, **batching)).requests
    return (rows.admitted_s[1] - trace.arrival_s[1]) / STEP_S


@pytest.mark.parametrize(
    ("batching", "whole_steps"),
    [
        ({"async_scheduling": False}, 0),
        ({}, 1),
        ({"prefill_first": True}, 1),
        ({"prefill_first": True, "scheduler_recv_interval": 10}, 10),
    ],
)
def test_a_request_waits_for_the_steps_that_are_already_scheduled(batching, whole_steps):
    assert whole_steps < steps_to_first_token(**batching) < whole_steps + 1


def test_an_idle_replica_starts_at_once():
    trace = trace_of(prompts(3), output_tokens=5)
    batching = Batching(8192, 8, scheduler_recv_interval=30)
    assert served(trace, POOL, batching=batching).requests.admitted_s.tolist() == [0, 1, 2]


@pytest.mark.parametrize(("prefill_first", "steps"), [(False, 1 + 19), (True, 1 + 2 + 19)])
def test_decoding_stands_still_while_sglang_prefills(prefill_first, steps):
    """A step has 64 tokens, and the second prompt needs two or three of them."""
    trace = trace_of([[1, 2, 3, 4], list(range(10, 18))], times_s=[0, 0.03], output_tokens=[20, 1])
    run = served(trace, POOL, batching=Batching(64, 8, prefill_first=prefill_first))
    assert run.counts["steps"] == steps


@pytest.mark.parametrize("replicas", [1, 3])
def test_each_client_sends_its_next_request_when_it_is_answered(replicas):
    trace = trace_of(prompts(20), times_s=range(0, 2000, 100), output_tokens=range(5, 105, 5))
    run = served(trace, POOL, concurrency=4, replicas=replicas)
    assert run.entry_s[:4].tolist() == [0] * 4
    assert run.entry_s[4:] == pytest.approx(sorted(run.requests.last_token_s)[:16], abs=1e-5)
    assert run.ttft_s.max() < 0.1


def test_the_report_of_a_fixed_concurrency_opens_with_its_means(kvtune, letters):
    done = kvtune("simulate", letters("ABCDEF"), "--model llama-3.1-8b --concurrency 2")
    assert done.out.startswith("At a concurrency of 2, mean TTFT is")
    assert "typically off by" in " ".join(done.out.split())
    for load in ("--ttft-target 1s", "--rate 2"):
        refused = kvtune("simulate", letters("AB"), "--model qwen3-8b --concurrency 2", load)
        assert (refused.code, "--concurrency sets the load itself" in refused.err) == (2, True)
