import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule
from kvtune.reports.pages.replay import replay_page
from kvtune.sim.compare import compare_policies
from kvtune.sim.sweep import Sweeper
from kvtune.units import parse_size
from tests.support.traces import letters, trace_of


def compare(trace, policies, sizes, replica=None, **options):
    specs, capacities = map(PolicySpec.parse, policies.split()), map(parse_size, sizes.split())
    return compare_policies(Accounting(trace, replica), list(specs), list(capacities), **options)


@pytest.mark.parametrize(
    ("warmup_ratio", "warmup_requests", "hit_tokens", "input_tokens"),
    [(0, 0, 50, 110), (0.25, 1, 50, 85), (0.5, 2, 30, 60), (0.7, 2, 30, 60), (0.99, 3, 10, 25)],
)
def test_the_warm_up_fills_the_cache_but_is_not_counted(
    warmup_ratio, warmup_requests, hit_tokens, input_tokens
):
    # Prompts of 25, 25, 35 and 25 tokens, which hit 0, 20, 20 and 10.
    trace = trace_of(letters("AB AB ABC AX"), block_tokens=10, extra_tokens=5)
    heard = []
    report = compare(
        trace,
        "lru",
        "9blocks",
        warmup_ratio=warmup_ratio,
        on_hits=lambda result, tokens: heard.append((result, tokens.tolist())),
    )
    (result,) = report.results
    assert report.settings["warmup_requests"] == warmup_requests
    assert (result.hit_blocks, result.hit_tokens) == (hit_tokens // 10, hit_tokens)
    assert result.token_hit_ratio == hit_tokens / input_tokens
    assert heard == [(result, [0, 20, 20, 10])]


@pytest.mark.parametrize("share", ["-0.1", "1", "10", "nan"])
def test_a_warm_up_must_leave_requests_to_count(kvtune, share):
    done = kvtune("replay any.jsonl --policy lru --capacity 1blocks", f"--warmup={share}")
    assert (done.code, "--warmup" in done.err) == (2, True)


@pytest.mark.parametrize("jobs", [1, 3])
def test_results_come_by_policy_then_capacity_with_full_progress(jobs):
    planned, done = [], []
    sweeper = Sweeper(jobs, planned.append, done.append)
    report = compare(trace_of(letters("AAXYZA")), "lru lfu", "3blocks 64tokens", sweeper=sweeper)
    assert [
        (result.policy, result.capacity_blocks, result.hit_blocks, result.evicted_blocks)
        for result in report.results
    ] == [("lru", 3, 1, 2), ("lru", 4, 2, 0), ("lfu", 3, 2, 1), ("lfu", 4, 2, 0)]
    assert planned == [4]
    assert sum(done) == pytest.approx(4)


def test_a_capacity_that_never_fills_is_kept_and_named():
    trace = trace_of(letters("ABCA"))
    assert compare(trace, "lru", "2blocks").warnings == []
    report = compare(trace, "lru", "2blocks 3blocks")
    (warning,) = report.warnings
    assert len(report.results) == 2
    assert "3 distinct blocks fit in 3blocks," in warning.message


def test_holes_are_averaged_over_the_counted_requests():
    trace = trace_of(letters("A ABC X ABC"))
    report = compare(trace, "fifo", "3blocks", hit_rule=HitRule.ANY, warmup_ratio=0.5)
    assert report.results[0].holes_per_request == 1 / 2


def test_a_model_gives_bytes_and_compute():
    def flops(tokens):
        return 2 * 6_979_321_856 * tokens + 4 * 32 * 32 * 128 * tokens * (tokens + 1) / 2

    replica = Replica(load_model("llama-3.1-8b"), load_gpu("h100"))
    trace = trace_of(letters("A AB"), block_tokens=4096)
    (result,) = compare(trace, "lru", "1GiB", replica, warmup_ratio=0.5).results
    assert (result.capacity_blocks, result.capacity_bytes) == (2, 2**30)
    assert result.compute_saved_ratio == pytest.approx(flops(4096) / flops(8192))
    assert compare(trace, "lru", "2blocks").results[0].compute_saved_ratio is None


def lru_equivalents(report):
    return [result.lru_equivalent_blocks for result in report.results]


def test_lru_needs_more_memory_to_match_a_better_policy():
    # LFU keeps A. LRU needs room for A and the four blocks in between.
    report = compare(trace_of(letters("AAWXYZA")), "lru lfu fifo", "2blocks")
    assert lru_equivalents(report) == [2, 5, 2]
    table = replay_page(report).sections[-1].parts[0]
    column = table.header.index("LRU needs")
    assert [row[column] for row in table.rows] == ["", "+150%", "+0%"]


def test_lru_needs_less_memory_to_match_a_worse_policy():
    # LFU keeps A and B, and misses X and Y when they return. LRU hits A and B with one block.
    assert lru_equivalents(compare(trace_of(letters("AABBXYXY")), "lfu", "3blocks")) == [1]


def test_the_lru_equivalent_leaves_out_the_warm_up():
    # LFU's only counted hit is the last A. The warm-up's hits on A must not stand in for it.
    trace = trace_of(letters("AAAWXYZA"))
    assert lru_equivalents(compare(trace, "lfu", "2blocks", warmup_ratio=0.5)) == [5]


def test_with_a_model_the_lru_equivalent_follows_compute():
    # Both hit one block at this size, LRU the cheap A and random-compute the costly B.
    trace = trace_of(letters("AB X AB"), block_tokens=65536)
    replica = Replica(load_model("llama-3.1-8b"), load_gpu("h100"))
    report = compare(trace, "lru random-compute", "2blocks", replica, hit_rule=HitRule.ANY)
    assert [result.hit_blocks for result in report.results] == [1, 1]
    assert lru_equivalents(report) == [2, 3]
