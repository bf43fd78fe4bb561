import pytest

from kvtune.advice.recommend import recommend
from kvtune.deployment.cost import CostModel
from kvtune.deployment.gpus import load_gpu
from kvtune.deployment.models import load_model
from kvtune.deployment.replica import Replica
from kvtune.traces.synth.generate import generate
from kvtune.units import parse_size
from tests.support.traces import trace_of

COST = CostModel.for_replica(Replica(load_model("llama-3.1-8b"), load_gpu("h100")))


def advise(trace, min_gain=0.01, **sizes):
    sizes = {tier: parse_size(size) for tier, size in sizes.items()}
    return recommend(trace, COST, sizes, min_gain=min_gain)


def codes(advice):
    return {warning.code for warning in advice.warnings}


@pytest.fixture(scope="module")
def flushed():
    return generate("shared-prefix", block_tokens=256)


def test_leaves_lru_where_one_off_prompts_flush_hot_prefixes(flushed):
    advice = advise(flushed, hbm="16GiB")
    assert advice.tiers[0].policy == "s3fifo"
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
    assert advice.recommended.token_hit_ratio == 0.5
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
