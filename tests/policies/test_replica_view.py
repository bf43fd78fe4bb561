"""A policy knows what its own cache has seen, at the times when it saw it. Traces are synthetic."""

import random
from dataclasses import replace

import numpy as np
import pytest

from kvtune.estimator.hazard import HazardModel
from kvtune.traces.shaping.output import with_output
from kvtune.traces.trace import Labels
from tests.support.driver import Driver
from tests.support.replays import hits
from tests.support.traces import branching_prompts, letters, trace_of

LEARNING = ["forecast", "forecast:min_return=0.08:headroom=0.2", "vllm-offload-forecast"]
OTHERS = ["workload-aware:turn_classes=1", "tlru:tolerable_tokens=600", "marconi", "ttl:ttl_s=40"]
PROMPTS = [prompt[:30] for prompt in branching_prompts(1, 900)]
CAPACITY = 60


def output_tokens_of(request):
    return request % 7 * 50


def trace_with(requests, times_s):
    trace = trace_of(
        [PROMPTS[request] for request in requests],
        times_s=times_s,
        block_tokens=64,
        output_tokens=list(map(output_tokens_of, requests)),
    )
    types = np.array([request % 3 for request in requests], np.int32)
    return replace(trace, request_type=Labels(types, ("a", "b", "c")))


def uneven_times_s(count):
    rng = random.Random(count)
    return np.cumsum([0] + [rng.choice([0, 0.25, 1, 9]) for _ in range(count - 1)]).tolist()


def hits_of(driver, requests, times_s):
    found = []
    for request, time_s in zip(requests, times_s, strict=True):
        driver.arrive(request, time_s)
        blocks = driver.prompt(request)
        found.append(len(driver.match(blocks)))
        driver.use(blocks)
        driver.release(blocks)
        driver.finish(request, output_tokens_of(request))
    return found


@pytest.mark.parametrize("policy", LEARNING)
def test_learning_online_gives_the_hits_of_learning_ahead(policy):
    requests, times_s = range(len(PROMPTS)), uneven_times_s(len(PROMPTS))
    trace = trace_with(requests, times_s)
    online = hits_of(Driver(trace, policy, CAPACITY, sees_every_arrival=False), requests, times_s)
    assert online == hits(trace, policy, CAPACITY, rule="any")
    assert online != hits(trace, "lru", CAPACITY)


@pytest.mark.parametrize("policy", LEARNING + OTHERS)
def test_a_replica_hits_as_if_its_requests_were_the_whole_trace(policy):
    rng, everyone = random.Random(0), range(len(PROMPTS))
    mine = sorted(rng.sample(everyone, 500), key=lambda request: request + rng.uniform(0, 20))
    times_s = uneven_times_s(len(mine))
    replica = Driver(trace_with(everyone, everyone), policy, CAPACITY, sees_every_arrival=False)
    alone = trace_with(mine, times_s)
    found = hits_of(replica, mine, [1024 + time_s for time_s in times_s])
    assert found == hits(alone, policy, CAPACITY, rule="any")
    assert found != hits(alone, "lru", CAPACITY)


@pytest.mark.parametrize("policy", ["forecast", "vllm-offload-forecast"])
@pytest.mark.parametrize("sees_every_arrival", [True, False])
def test_output_that_is_never_hit_goes_first_and_changes_no_hit(policy, sees_every_arrival):
    requests, times_s = range(len(PROMPTS)), uneven_times_s(len(PROMPTS))
    trace = trace_with(requests, times_s)
    setup = {"stores_output": False, "sees_every_arrival": sees_every_arrival}
    driver, found = Driver(with_output(trace, reused=False), policy, CAPACITY, **setup), []
    for request in requests:
        driver.arrive(request)
        prompt = driver.prompt(request)[: len(PROMPTS[request])]
        found.append(len(driver.match(prompt)))
        driver.use(prompt)
        driver.release(prompt)
        driver.finish(request, output_tokens_of(request))
    assert found == hits(trace, policy, CAPACITY, rule="any")

    paged = with_output(trace_of(letters("AB XY M"), block_tokens=64, output_tokens=129), False)
    driver = Driver(paged, policy, 8, **setup)
    for request in (0, 1):
        driver.arrive(request)
        driver.use(driver.prompt(request))
        driver.release(driver.prompt(request))
    driver.arrive(2)
    (a, b, *first_output), (x, y, *second_output) = driver.prompt(0), driver.prompt(1)
    assert driver.make_room(8)[1] == [*first_output[::-1], *second_output[::-1], b, a, y, x]


@pytest.mark.parametrize("policy", ["forecast", "vllm-offload-forecast"])
def test_an_answer_is_unknown_until_its_request_has_finished(policy):
    """Every third request never finishes, so what the trace says of its answer can't matter."""
    requests, times_s = range(len(PROMPTS)), uneven_times_s(len(PROMPTS))
    trace = trace_with(requests, times_s)

    def hits_if_unfinished_answers_have(tokens):
        stated = np.where(np.arange(len(trace)) % 3, trace.output_tokens, tokens)
        driver = Driver(
            replace(trace, output_tokens=stated), policy, CAPACITY, sees_every_arrival=False
        )
        finish = driver.finish
        driver.finish = lambda request, tokens: request % 3 and finish(request, tokens)
        return hits_of(driver, requests, times_s)

    assert hits_if_unfinished_answers_have(1) == hits_if_unfinished_answers_have(5000)


def test_a_failure_in_training_stops_the_replay(monkeypatch):
    def run_out_of_memory(self, history):
        raise MemoryError

    monkeypatch.setattr(HazardModel, "learn", run_out_of_memory)
    with pytest.raises(MemoryError):
        hits(trace_with(range(100), range(100)), "forecast", CAPACITY)
