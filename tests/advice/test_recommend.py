import pytest

from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import HitRule, Objective
from kvtune.traces.synth.generate import generate
from tests.support.advice import COST, advise
from tests.support.traces import trace_of


def tried(advice):
    return {tier.policy for plan in advice.alternatives + advice.screened for tier in plan.tiers}


def codes(advice):
    return {warning.code for warning in advice.warnings}


@pytest.fixture(scope="module")
def flushed():
    return generate("shared-prefix", block_tokens=256)


def test_leaves_lru_where_one_off_prompts_flush_hot_prefixes(flushed):
    advice = advise(flushed, hbm="16GiB", ignore_load=True)
    assert advice.tiers[0].policy.startswith(("forecast", "lru:probation"))
    assert {"forecast", "s3fifo"} <= tried(advice)
    assert advice.lru_equivalent_bytes > advice.tiers[0].capacity_bytes
    assert advice.recommended.prefill_time_s < 0.95 * advice.default.prefill_time_s


def test_it_does_so_under_load_too(flushed):
    advice = advise(flushed, hbm="32GiB")
    assert advice.tiers[0].policy.startswith(("forecast", "lru:probation", "s3fifo", "arc"))
    assert advice.recommended.prefill_time_s < 0.95 * advice.default.prefill_time_s


def test_keeps_lru_where_the_gain_is_below_the_threshold(flushed):
    advice = advise(flushed, min_gain=0.9, hbm="16GiB")
    assert advice.tiers[0].policy == "lru"
    assert "--min-gain" in advice.tiers[0].reasons[0]


def test_keeps_lru_where_everything_fits(flushed):
    advice = advise(flushed, hbm="1Gtokens", dram="2Gtokens")
    assert [tier.policy for tier in advice.tiers] == ["lru", "lru"]
    assert advice.recommended == advice.default
    assert "never_fills" in codes(advice)


def test_a_small_mirror_becomes_exclusive():
    advice = advise(
        trace_of([[key] for key in range(6)] * 2, block_tokens=512), hbm="4blocks", dram="2blocks"
    )
    assert advice.default.token_hit_ratio == 0
    assert advice.recommended.token_hit_ratio == 0.5 * 511 / 512  # the last token is always run
    assert advice.tiers[1].placement == "exclusive"
    assert advice.headroom.capacity_blocks == 6
    assert not {"mirror_too_small", "never_fills"} & codes(advice)


def test_a_lower_tier_hit_costs_its_load_time():
    """8,192 tokens take 0.2668 s cold, and 0.1423 s plus 0.0134 s with half of them in DRAM."""
    trace = trace_of([[1, 2], [3, 4], [1, 5]], block_tokens=4096)
    default = advise(trace, hbm="2blocks", dram="4blocks").default
    latency_s = 16 * 10e-6
    assert default.tiers[1].load_time_s == pytest.approx(0.0134 + latency_s, abs=5e-5)
    assert default.prefill_time_s == pytest.approx(2 * 0.2668 + 0.1557 + latency_s, abs=2e-4)


def test_only_what_the_evidence_supports_is_tried():
    """A loop of short prompts has no one-off block, and depth costs next to nothing."""
    advice = advise(trace_of([[key] for key in range(6)] * 3), hbm="4blocks")
    assert not {"s3fifo", "forecast", "lru:probation=0.05"} & tried(advice)
    assert "only 0% of what LRU writes" in advice.tiers[0].reasons[1]
    assert "Depth hardly matters" in advice.tiers[0].reasons[2]


@pytest.mark.parametrize("rule", HitRule)
def test_holes_are_tried_only_where_hits_can_follow_them(flushed, rule):
    advice = advise(flushed, min_gain=1, hit_rule=rule, hbm="16GiB")
    names = {policy.partition(":")[0] for policy in tried(advice)}
    assert ("partial-node" in names) == (rule is HitRule.ANY)


def test_granularity_is_the_coarsest_that_loses_nothing():
    """Two prompts of 4 blocks take turns. By blocks, 7 blocks hit 3 a request; by nodes, none."""
    turns = trace_of([[1, 2, 3, 4], [5, 6, 7, 8]] * 5, block_tokens=4096)
    assert advise(turns, hbm="7blocks").tiers[0].granularity == "chunk"
    assert advise(turns, hbm="4blocks").tiers[0].granularity == "conversation"


def test_vllm_gets_only_what_it_can_run_and_the_flags_for_it(flushed):
    advice = advise(flushed, "vllm", hbm="4GiB", dram="24GiB")
    hbm, dram = advice.tiers
    assert hbm.reasons[0].startswith("vllm-lru stays. The only other choice, vllm-forecast")
    assert all(policy.startswith("vllm-") for policy in tried(advice))
    assert dram.policy != "vllm-offload-lru"
    assert "--kv-transfer-config" in advice.engine_args
    assert advice.gains[0].low_ratio >= 0.01


def test_a_tier_slower_than_recomputing_is_left_out(flushed):
    slow = COST.overridden(ssd_bytes_per_s=1e8)
    advice = advise(flushed, "lmcache", slow, hbm="4GiB", dram="16GiB", ssd="256GiB")
    assert [tier.tier for tier in advice.tiers] == ["hbm", "dram"]
    assert "tier_too_slow" in codes(advice)


def test_a_mirror_no_larger_than_hbm_is_called_out():
    loop = trace_of([[key] for key in range(6)] * 2, block_tokens=512, extra_tokens=1)
    advice = advise(loop, "vllm", hbm="4blocks", dram="4blocks")
    assert "mirror_too_small" in codes(advice)
    assert advice.unrestricted_gain_ratio > 0.1  # exclusive tiers would hold the whole loop


def test_regret_is_that_of_the_running_configuration(flushed):
    advice = advise(flushed, hbm="16GiB", running={"hbm": "fifo"})
    assert advice.running.tiers[0].policy == "fifo"
    saved_s = advice.running.prefill_time_s - advice.recommended.prefill_time_s
    assert advice.regret_ratio == pytest.approx(saved_s / advice.running.prefill_time_s)
    assert advice.regret_ratio > advice.gain_ratio


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"running": {"hbm": "arc"}}, "--running"),
        ({"running": {"dram": "lru"}}, "unknown tier 'dram'"),
        ({"hit_rule": HitRule.ANY}, "--engine any"),
    ],
)
def test_what_an_engine_cannot_do_is_refused(flushed, asked, message):
    with pytest.raises(InputError, match=message):
        advise(flushed, "vllm", hbm="16GiB", **asked)


def test_the_objective_decides():
    trace = generate("agent", requests=3000, seed=5, block_tokens=256)
    hbm = f"{trace.unique_blocks // 25}blocks"
    by_time, by_hits = (
        advise(trace, hbm=hbm, objective=objective, ignore_load=True).recommended
        for objective in (Objective.PREFILL_TIME, Objective.HIT_RATIO)
    )
    assert by_time.prefill_time_s < by_hits.prefill_time_s
    assert by_time.token_hit_ratio < by_hits.token_hit_ratio


def test_a_running_configuration_that_does_better_is_kept(flushed):
    running = {"dram": "vllm-offload-lru:store_threshold=2"}
    advice = advise(flushed, "vllm", hbm="4GiB", dram="24GiB", min_gain=0.9, running=running)
    assert advice.recommended == advice.running != advice.default


def test_one_tier_states_sglangs_policy_for_both(flushed):
    advice = advise(flushed, "sglang", hbm="4GiB", dram="4GiB", running={"hbm": "sglang-lfu"})
    assert [tier.policy for tier in advice.running.tiers] == ["sglang-lfu"] * 2


@pytest.mark.parametrize(("engine", "tokens"), [("vllm", 512 * 80), ("sglang", 512 * 10)])
def test_a_latent_kv_is_offloaded_once_where_ranks_share_the_tier(engine, tokens):
    """DeepSeek-V3 takes 70,272 B a token on each of 8 ranks."""
    cost = CostModel.for_replica(Replica(load_model("deepseek-v3"), load_gpu("h200"), 8))
    size = f"{70_272 * 512 * 800}B"
    dram = advise(trace_of([[1]], block_tokens=512), engine, cost, hbm="4blocks", dram=size).tiers[
        1
    ]
    assert (dram.capacity_blocks * 512, dram.capacity_bytes) == (10 * tokens, 70_272 * 512 * 800)
