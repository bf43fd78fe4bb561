"""Cases from public bug reports."""

import importlib

import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.analyze import analyze
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import RouterName
from kvtune.sim.compare import compare_policies
from kvtune.units import parse_size
from tests.support.replays import hits, replay
from tests.support.shared_data import shared_trace
from tests.support.traces import letters, trace_of


@pytest.mark.parametrize(
    ("placement", "dram_blocks", "dram_hits"),
    [
        ("write-through", 2, 0),
        ("write-through", 4, 0),
        ("write-through", 5, 0),
        ("write-through", 6, 6),
        ("exclusive", 2, 6),
    ],
)
def test_a_tier_that_mirrors_hbm_gets_no_hits(placement, dram_blocks, dram_hits):
    ledger = replay(trace_of(letters("ABCDEF" * 2)), ("lru", 4), ("lru", dram_blocks, placement))
    assert ledger.hit_blocks.sum(axis=1).tolist() == [0, dram_hits]


def test_an_hbm_hit_refreshes_the_dram_copy():
    ledger = replay(trace_of(letters("ABACADEA")), ("lru", 2), ("lru", 3))
    assert ledger.hit_blocks.sum(axis=1).tolist() == [2, 1]


def test_vllm_refreshes_the_dram_copy_when_hbm_serves_the_whole_hit():
    """A prompt's extra token lets its block hit, and takes a third slot in HBM."""
    trace = trace_of(letters("ABACADEA"), block_tokens=64, extra_tokens=1)
    ledger = replay(trace, ("vllm-lru", 3), ("vllm-offload-lru", 3))
    assert ledger.hit_blocks.sum(axis=1).tolist() == [2, 1]


@pytest.mark.parametrize(("dram", "last_dram_hits"), [("lru", 1), ("vllm-offload-lru", 0)])
def test_vllm_does_not_refresh_the_head_of_a_prompt_that_dram_serves(dram, last_dram_hits):
    """HBM serves the A of the second AB, and DRAM its B. So X is newer than A."""
    trace = trace_of(letters("AB X AB Y Z A"), block_tokens=64, extra_tokens=1)
    ledger = replay(trace, ("vllm-lru", 3), (dram, 4))
    assert ledger.hit_blocks[:, 2].tolist() == [1, 1]
    assert ledger.hit_blocks[:, -1].tolist() == [0, last_dram_hits]


@pytest.mark.parametrize(("policy", "hit_blocks"), [("lru", 1), ("lfu", 2), ("belady", 2)])
def test_a_scan_flushes_hot_prefixes(policy, hit_blocks):
    assert sum(hits(trace_of(letters("AAXYZA")), policy, 3)) == hit_blocks


def test_the_hit_ratio_is_over_all_input_tokens(shared):
    accounting = Accounting(shared_trace(shared, "conversation"))
    replayed = compare_policies(accounting, [PolicySpec.parse("lru")], [parse_size("1Gblocks")])
    for result in (replayed.results[0], analyze(accounting).unlimited):
        assert result.hit_tokens == 54_063_104
        assert result.token_hit_ratio == 54_063_104 / 144_793_823


@pytest.mark.parametrize("rule", ["prefix", "any"])
def test_an_id_under_another_parent_is_another_block(rule):
    assert hits(trace_of([[1, 2], [3, 4], [1, 4]]), "lru", 100, rule) == [0, 0, 1]


def test_llm_ds_benchmark(monkeypatch, pytestconfig):
    """Under llm-d's own protocol. Its post "KV-Cache Wins You Can See" has the measured figures."""
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "benchmarks")
    llm_d = importlib.import_module("llm_d")
    trace = llm_d.staged_load(seed=0)
    assert len(trace) == 750 + 60 + 200 + 300 + 760 + 748 + 750 + 750 + 735 + 8 * 1024
    assert trace.unique_blocks == 150 * 93 + 750 * (112 - 93)  # 6,000 and 7,200 tokens, by 64
    precise, approximate, *blind = (
        llm_d.stage_means(llm_d.served(trace, RouterName(name), seed=0))
        for name in ("llm-d-precise", "prefix-approx", "random", "least-load")
    )
    assert precise.output_tokens_per_s == pytest.approx(8730, rel=0.2)
    assert precise.ttft_p90_s < 1  # measured: 0.54
    assert approximate.output_tokens_per_s == pytest.approx(6944, rel=0.2)
    assert approximate.output_tokens_per_s < precise.output_tokens_per_s
    assert 31.1 / 2 < approximate.ttft_p90_s < 31.1 * 2  # it falls behind, as the real one did
    # These two miss the target of 20% and come out in the wrong order, as docs/accuracy.md says.
    for figures, measured_tokens_per_s in zip(blind, (4429, 4266), strict=True):
        assert figures.output_tokens_per_s == pytest.approx(measured_tokens_per_s, rel=0.45)
        assert figures.output_tokens_per_s < approximate.output_tokens_per_s
        assert figures.ttft_p90_s > approximate.ttft_p90_s
