"""What holds for any fleet, with or without decode replicas and a shared store."""

import random
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from kvtune.engines.engine import Batching
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import RouterName, SchedulePolicy
from kvtune.sim.fleet import run_fleet
from kvtune.sim.requests import most_tokens
from kvtune.sim.serving import Serving
from kvtune.traces.shaping import with_output
from tests.support.replays import tier
from tests.support.serving import deployment
from tests.support.traces import branching_prompts, trace_of

PAGE = 64
MODELS = ("llama-3.1-8b", "qwen3-next-80b-a3b", "gemma-3-27b", "llama-4-scout")
STORE_POLICIES = ("lru", "mooncake-lru", "lmcache-mooncake", "vllm-offload-lru", "forecast")


def drawn_trace(rng):
    stretch = rng.choice([1, 4, 11])
    prompts = [np.repeat(p, stretch) for p in branching_prompts(rng.random(), 40)]
    trace = trace_of(
        prompts,
        times_s=np.cumsum([rng.choice([0, 0.003, 0.2]) for _ in prompts]),
        block_tokens=PAGE,
        extra_tokens=[rng.choice([0, 1, 37]) for _ in prompts],
        output_tokens=[rng.choice([0, 1, 2, 70, 300]) for _ in prompts],
        conversations=[rng.choice("abcdefgh") for _ in prompts],
    )
    return with_output(trace, reused=rng.random() < 0.5)


def drawn_fleet(rng, trace, model, policy):
    """Its pools barely hold the longest request."""
    replica = Replica(load_model(model), load_gpu("b200"), tp=2)
    rates = {f"{link}_bytes_per_s": rng.choice([1e8, 4e10]) for link in ("shared", "transfer")}
    batching = Batching(
        rng.choice([300, 2048]),
        rng.choice([3, 64]),
        reserve_full_isl=rng.random() < 0.7,
        async_scheduling=rng.random() < 0.5,
        prefill_first=rng.random() < 0.3,
        cache_aware_admission_window=rng.choice([0, 4]),
        schedule_policy=rng.choice(list(SchedulePolicy)),
    )
    servings = (Serving(replica, PAGE, batching, counts_slots) for counts_slots in (True, False))
    pages = max(each.least_blocks(tier(policy, 1), trace, most_tokens(trace)) for each in servings)
    tiers = [(policy, pages * rng.choice([1, 1, 2]))]
    tiers += [("lru", 2 * pages, rng.choice(["write-through", "exclusive"]))] * rng.randrange(2)
    store = (rng.choice(STORE_POLICIES), rng.choice([1, 9]) * pages, "write-through", True)
    fleet = deployment(
        *tiers + [store] * (rng.random() < 0.6),
        page_tokens=PAGE,
        batching=batching,
        cost=CostModel.for_replica(replica, **rates),
        replicas=rng.choice([1, 3]),
        decoders=rng.randrange(3),
        router=rng.choice(list(RouterName)),
        arrivals=rng.choice(["timed", "after-answer"]),
    )
    return replace(fleet, concurrency=rng.choice([None, None, None, 5]))


@pytest.mark.parametrize(
    ("model", "policy"),
    [*product(MODELS, ["vllm-lru", "sglang-lru"]), ("deepseek-v4-flash", "vllm-lru")],
)
def test_every_request_ends_and_skipping_ahead_changes_nothing(model, policy):
    """`run_fleet` itself fails if pages stay held."""
    for seed in range(12):
        rng = random.Random(f"{model} {policy} {seed}")
        trace = drawn_trace(rng)
        fleet = drawn_fleet(rng, trace, model, policy)
        run, single = (run_fleet(trace, fleet, skips_ahead=skips) for skips in (True, False))
        rows = run.requests
        assert run.was_served.all(), seed
        assert (rows.tokens == rows.final_tokens).all(), seed
        assert not (rows.pages + rows.pinned_blocks + rows.working_pages).any(), seed
        assert (rows.hit_tokens < rows.input_tokens).all(), seed
        assert ((run.entry_s <= rows.admitted_s) & (rows.admitted_s < rows.prefilled_s)).all(), seed
        assert ((rows.transfer_s > 0) == bool(fleet.decode)).all(), seed
        assert (rows.prefilled_s + rows.transfer_s <= rows.first_token_s).all(), seed
        assert run.counts == single.counts, seed
        assert rows.tolist() == single.requests.tolist(), seed
