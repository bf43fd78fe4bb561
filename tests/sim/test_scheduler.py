"""Small cases worked by hand, and what must hold for any trace and policy."""

import random
from dataclasses import replace

import numpy as np
import pytest

from kvtune.engines.engine import Batching
from kvtune.errors import InputError
from kvtune.policies.registry import POLICIES
from kvtune.records.choices import RouterName
from kvtune.sim.meters import CACHED, PINNED
from tests.support.advice import COLD_S, COST
from tests.support.replays import hits, replay
from tests.support.serving import served
from tests.support.shared_data import shared_trace
from tests.support.traces import branching_prompts, letters, trace_of

ALONE = Batching(max_num_batched_tokens=100, max_num_seqs=1)
HBM_POLICIES = [
    name for name, info in POLICIES.items() if not (info.is_oracle or info.rules.skips_served_head)
]


def test_five_requests_of_two_pages_in_a_pool_of_nine():
    trace = trace_of(letters("ABCDE"), times_s=[0] * 5, extra_tokens=4, output_tokens=8)
    run = served(trace, ("vllm-lru", 9))
    assert [run.counts[f"peak_{key}"] for key in ("running", "waiting")] == [4, 1]
    assert (run.counts["peak_demand_pages"], run.counts["steps"]) == (10, 16)


def test_the_newest_request_is_preempted_and_resumes_from_what_is_left():
    # Each needs a second page in step 2. A takes the last one, so B goes, and A later evicts
    # B's block for its third page. B then computes its 16 prompt tokens again.
    trace = trace_of(letters("AB"), times_s=[0, 0], output_tokens=[20, 3])
    run = served(trace, ("vllm-lru", 3))
    assert (run.counts["preemptions"], run.counts["steps"]) == (1, 22)
    assert run.requests.recomputed_tokens.tolist() == [0, 16]
    assert run.counts["scheduled_tokens"] == (16 + 19) + (16 + 2) + 16


def test_a_request_that_can_never_fit_is_left_out():
    trace = trace_of(letters("A BCD E"), output_tokens=[17, 1, 18])
    assert served(trace, ("vllm-lru", 2)).was_served.tolist() == [True, False, False]
    with pytest.raises(InputError, match="no request fits"):
        served(trace, ("vllm-lru", 1))


def test_times_follow_the_cost_model():
    run = served(trace_of([list(range(512))], output_tokens=2), ("vllm-lru", 600))
    assert run.ttft_s[0] == pytest.approx(COLD_S, abs=1e-4)
    read_bytes = 2 * (6_979_321_856 + 128_256 * 4096) + 8193 * 131_072
    decode_s = read_bytes / (0.8 * 3.35e12) + 2 * 6_979_321_856 / 494.5e12
    assert run.tpot_mean_s == pytest.approx(decode_s)
    assert run.gaps.quantile_s(0.5) == pytest.approx(decode_s, rel=0.005)


def test_a_load_delays_its_request_but_not_the_gpu():
    long, other = list(range(512)), list(range(1000, 1512))
    trace = trace_of([long, other, long, [7]], times_s=[0, 1, 2, 2], extra_tokens=1)
    run = served(trace, ("vllm-lru", 516), ("lru", 2000))
    rows = run.requests
    assert (rows.hit_tokens[2], run.tier_hit_tokens().tolist()) == (8192, [3 * 16, 8192 - 3 * 16])
    assert rows.first_token_s[2] - 2 > COST.load_time_s("dram", 8000) > rows.first_token_s[3] - 2


@pytest.mark.parametrize("seed", range(10))
def test_one_request_at_a_time_hits_what_replay_does(seed):
    prompts, rng = branching_prompts(seed), random.Random(seed)
    extra_tokens = [rng.choice([0, 5]) if prompt else 5 for prompt in prompts]
    trace = trace_of(prompts, block_tokens=64, extra_tokens=extra_tokens)
    pages = trace.longest_blocks + rng.randint(1, 10)
    run = served(trace, ("vllm-lru", pages), batching=ALONE)
    assert (run.requests.hit_tokens // 64).tolist() == hits(trace, "vllm-lru", pages)


@pytest.mark.parametrize("below", [("vllm-offload-lru", 30), ("lru", 30, "exclusive")])
@pytest.mark.parametrize("seed", range(5))
def test_lower_tiers_hit_what_replay_does(seed, below):
    trace = trace_of(branching_prompts(seed), block_tokens=64, extra_tokens=5)
    tiers = ("vllm-lru", trace.longest_blocks + 2), below
    hit_blocks = served(trace, *tiers, batching=ALONE).ledger.hit_blocks
    assert hit_blocks.tolist() == replay(trace, *tiers).hit_blocks.tolist()


def test_the_conversation_trace_one_at_a_time_hits_what_replay_does(shared):
    trace = shared_trace(shared, "conversation")
    trace = replace(trace, output_tokens=np.zeros_like(trace.output_tokens))
    run = served(trace, ("vllm-lru", 4000), batching=Batching(8192, 1))
    assert (run.requests.hit_tokens // 512).tolist() == hits(trace, "vllm-lru", 4000)


def check_a_storm(seed, tiers_for):
    rng, prompts = random.Random(seed), branching_prompts(seed)
    trace = trace_of(
        prompts,
        times_s=np.cumsum([rng.choice([0, 0, 0.003, 0.2]) for _ in prompts]),
        extra_tokens=[rng.randrange(16) for _ in prompts],
        output_tokens=[rng.choice([0, 1, 20, 70]) for _ in prompts],
    )
    pages, replicas = trace.longest_blocks + rng.randint(-1, 12), rng.choice([1, 3])
    batching = Batching(rng.choice([7, 500]), rng.choice([2, 99]), rng.random() < 0.5, seed % 2 / 9)
    fleet = {"router": rng.choice(list(RouterName)), "admission_limit": rng.choice([None, 0.5])}
    run = served(trace, *tiers_for(max(pages, 6)), batching=batching, replicas=replicas, **fleet)

    rows, arrival_s = run.requests[run.was_served], trace.arrival_s[run.was_served]
    assert (rows.tokens == rows.final_tokens).all()
    assert not rows.pages.any()
    assert ((arrival_s <= rows.admitted_s) & (rows.admitted_s < rows.first_token_s)).all()
    assert run.gaps.counts.sum() == (rows.final_tokens - rows.input_tokens - 1).sum()
    needed = (rows.final_tokens - 1 - rows.hit_tokens + rows.recomputed_tokens).sum()
    assert needed - run.counts["resume_hit_tokens"] <= run.counts["scheduled_tokens"] <= needed
    in_use = run.timeline.integrals[:, [PINNED, CACHED]].sum(axis=1) / run.timeline.scale.slice_s
    assert 0 < in_use.max() <= replicas * max(pages, 6) + 1e-6
    return run.counts["preemptions"]


@pytest.mark.parametrize("policy", HBM_POLICIES)
def test_pages_are_conserved_and_every_request_ends(policy):
    assert sum(check_a_storm(seed, lambda pages: [(policy, pages)]) for seed in range(12))


@pytest.mark.parametrize(
    ("hbm", "dram", "placement", "ssd"),
    [
        ("vllm-lru", "vllm-offload-arc:store_threshold=2", "write-through", "lmcache-lru"),
        ("vllm-lru", "vllm-offload-forecast", "write-through", "vllm-offload-lru"),
        ("sglang-lfu", "sglang-lfu:write=selective", "write-through", "sglang-file"),
        ("sglang-lru", "sglang-lru", "exclusive", "sglang-file"),
        ("forecast", "forecast", "exclusive", "forecast:min_return=0.1"),
    ],
)
def test_so_they_are_with_tiers_behind(hbm, dram, placement, ssd):
    def tiers_for(pages):
        return [(hbm, pages), (dram, pages + 5, placement), (ssd, 3 * pages)]

    assert sum(check_a_storm(seed, tiers_for) for seed in range(20))


@pytest.mark.parametrize("policy", ["belady", "vllm-offload-lru", "forecast:min_return=0.1"])
def test_a_policy_that_cannot_run_hbm_is_refused(policy):
    with pytest.raises(InputError, match=policy):
        served(trace_of(letters("AB")), (policy, 4))
