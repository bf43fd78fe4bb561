"""Resume points under any policy, in any tier, alone and under load."""

import random
from dataclasses import replace

import numpy as np
import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.replay import Replayer
from kvtune.sim.requests import most_tokens
from kvtune.sim.serving import Serving
from kvtune.traces.shaping import with_output
from tests.support.replays import tier
from tests.support.traces import branching_prompts, trace_of

PAGE = 64
QWEN, GEMMA, GPT_OSS = "qwen3-next-80b-a3b", "gemma-3-27b", "gpt-oss-120b"
MODELS = (QWEN, GEMMA, GPT_OSS, "llama-4-scout", "gemma-4-26b-a4b", "deepseek-v4-flash")
QWEN_BLOCK = 9  # pages, at 576 tokens; a resume point takes three more blocks
UNLIMITED = 10**7


def replica_of(model):
    return Replica(load_model(model), load_gpu("b200"), tp=2)


def replayed(model, trace, *tiers):
    replica = replica_of(model)
    serving = Serving.one_at_a_time(replica, trace)
    replayer = Replayer(trace, Accounting(trace, replica).prefix_cost, serving=serving)
    return replayer.run([tier(*spec) for spec in tiers])


def hit_pages(model, prompts, *tiers):
    outcome = replayed(model, trace_of(prompts, block_tokens=PAGE, extra_tokens=1), *tiers)
    return (outcome.ledger.hit_blocks * outcome.block_tokens // PAGE).tolist()


def pages(name, count):
    return [1000 * name + index for index in range(count)]


def random_trace(seed, **columns):
    rng = random.Random(seed)
    stretch = rng.choice([1, 4, 11])
    prompts = [[b for b in p for _ in range(stretch)] for p in branching_prompts(seed, 80)]
    extra = [rng.choice([0, 1, 37]) + (not prompt) for prompt in prompts]
    outputs = [rng.choice([1, 2, 70, 700]) for _ in prompts]
    return trace_of(
        prompts, block_tokens=PAGE, extra_tokens=extra, output_tokens=outputs, **columns
    )


@pytest.mark.parametrize("policy", ["vllm-lru", "lru", "belady", "sglang-lru"])
@pytest.mark.parametrize("model", [QWEN, GEMMA])
def test_a_prefix_that_ends_mid_prompt_misses_twice(model, policy):
    prompts = [pages(0, 45) + pages(user, 45) for user in (1, 2, 3)]
    assert hit_pages(model, prompts, (policy, UNLIMITED)) == [[0, 0, 45]]


@pytest.mark.parametrize("policy", ["lru", "belady"])
def test_other_policies_pay_for_resume_points(policy):
    """Ten prompts of one block take 40 blocks with their states, and 3 more to work in."""
    prompts = [pages(user, QWEN_BLOCK) for user in range(10)] * 2
    (roomy,) = (sum(hits) for hits in hit_pages(QWEN, prompts, (policy, 43 * QWEN_BLOCK)))
    (tight,) = (sum(hits) for hits in hit_pages(QWEN, prompts, (policy, 30 * QWEN_BLOCK)))
    assert roomy == 10 * QWEN_BLOCK
    assert tight <= 7 * QWEN_BLOCK


def test_points_that_a_conversation_has_passed_make_room():
    """Its 60 turns would leave 180 blocks of states beside their 60 of pages."""
    prompts = [pages(0, turn * QWEN_BLOCK) for turn in range(1, 61)]
    (hits,) = hit_pages(QWEN, prompts, ("belady", 80 * QWEN_BLOCK))
    assert hits == [turn * QWEN_BLOCK for turn in range(60)]


@pytest.mark.parametrize("placement", ["write-through", "exclusive"])
def test_a_point_follows_its_pages_to_a_lower_tier_and_is_loaded_with_them(placement):
    prompts = [pages(user, 2 * QWEN_BLOCK) for user in (1, 2, 3, 1)]
    trace = trace_of(prompts, block_tokens=PAGE, extra_tokens=1)
    ledger = replayed(QWEN, trace, ("lru", 9 * QWEN_BLOCK), ("lru", UNLIMITED, placement)).ledger
    assert ledger.hit_blocks.tolist() == [[0, 0, 0, 0], [0, 0, 0, 2]]
    assert ledger.extra_loaded_blocks[1].tolist() == [0, 0, 0, 3]
    assert ledger.written_blocks[0].tolist() == [5, 5, 5, 5]


@pytest.mark.parametrize("model", MODELS)
def test_points_by_runs_equal_vllms_slots_where_nothing_is_evicted(model):
    for seed in range(8):
        trace = random_trace(seed)
        by_runs, by_slots = (replayed(model, trace, (p, UNLIMITED)) for p in ("lru", "vllm-lru"))
        assert by_runs.ledger.hit_blocks.tolist() == by_slots.ledger.hit_blocks.tolist(), seed


@pytest.mark.parametrize("model", MODELS)
def test_a_replay_of_any_size_hits_no_more_than_was_seen(model):
    for seed in range(6):
        rng, trace = random.Random(seed), random_trace(seed)
        top = rng.choice(["lru", "vllm-lru"])
        placement = rng.choice(["write-through", "exclusive"])
        sizes = [rng.choice([40, 300, 3000]) for _ in range(2)]
        outcome = replayed(model, trace, (top, sizes[0]), ("lru", sizes[1], placement))
        hit_tokens = outcome.ledger.hit_blocks.sum(axis=0) * outcome.block_tokens
        seen = Replayer(trace, np.arange(trace.longest_blocks + 1.0)).run([tier("lru", UNLIMITED)])
        assert (hit_tokens <= seen.ledger.hit_blocks[0] * PAGE).all()


@pytest.mark.parametrize(
    ("model", "policy"),
    [
        *((model, "vllm-lru") for model in MODELS),
        (QWEN, "vllm-lru:match_unit=64"),
        (QWEN, "vllm-lru:retention_interval=None"),
        (GPT_OSS, "vllm-lru:retention_interval=256"),
        *((model, policy) for model in (QWEN, GEMMA) for policy in ("lru", "sglang-lru")),
    ],
)
def test_a_crowded_fleet_serves_everyone_and_lets_go_of_everything(model, policy):
    """`run_fleet` itself fails if a request never ends, or if pages stay held."""
    preemptions = 0
    for seed in range(12):
        rng = random.Random(seed)
        trace = with_output(random_trace(seed, times_s=[0.01 * n for n in range(80)]), seed % 2)
        batching = Batching(
            rng.choice([300, 2048]),
            max_num_seqs=rng.choice([3, 64]),
            reserve_full_isl=rng.random() < 0.5,
            async_scheduling=rng.random() < 0.5,
        )
        top = tier(policy, 1)
        least = Serving(replica_of(model), PAGE, batching).least_blocks(
            top, trace, most_tokens(trace)
        )
        tiers = (replace(top, capacity_blocks=least), tier("lru", 5 * least))[: 1 + seed % 3]
        plan = Plan(("hbm", "dram")[: len(tiers)], tiers)
        cost = CostModel.for_replica(replica_of(model))
        run = run_fleet(trace, Deployment(cost, plan, batching, PAGE, replicas=1 + seed % 2))
        assert run.was_served.all()
        assert (run.requests.hit_tokens < run.requests.input_tokens).all()
        preemptions += run.counts["preemptions"]
    assert preemptions or (model, policy) == (QWEN, "sglang-lru")  # its states admit too few
