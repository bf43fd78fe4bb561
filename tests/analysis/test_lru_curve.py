import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.analyze import analyze
from kvtune.analysis.lru_curve import LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.policies.spec import PolicySpec
from kvtune.sim.compare import compare_policies
from kvtune.units import parse_size
from tests.support.replays import hits
from tests.support.shared_data import golden_rows, shared_trace
from tests.support.traces import branching_prompts, letters, trace_of


def curve_of(trace, first_request=0):
    return LruCurve(Accounting(trace), find_reuses(trace), first_request)


@pytest.mark.parametrize("seed", range(6))
def test_the_curve_equals_a_replay_at_every_capacity(seed):
    trace = trace_of(branching_prompts(seed, requests=40))
    whole, warmed = curve_of(trace), curve_of(trace, first_request=15)
    for capacity in range(1, trace.unique_blocks + 2):
        replayed = hits(trace, "lru", capacity)
        assert whole.hit_blocks(capacity) == sum(replayed), capacity
        assert warmed.hit_blocks(capacity) == sum(replayed[15:]), capacity


def test_more_reuses_than_the_table_first_has_room_for():
    # Counting in reversed binary leaves each block of a prompt to a different earlier request.
    trace = trace_of([[count >> bit & 1 for bit in range(11)] for count in range(4096)])
    assert len(find_reuses(trace)) > 8 * len(trace)
    for capacity in (11, 500, 4094):
        assert curve_of(trace).hit_blocks(capacity) == sum(hits(trace, "lru", capacity))


def test_the_curve_has_every_golden_lru_row(shared):
    rows = [row for row in golden_rows(shared, "ideal_hits") if row["policy"] == "lru"]
    curves = {name: curve_of(shared_trace(shared, name)) for name in {row["trace"] for row in rows}}
    found = [curves[row["trace"]].hit_blocks(int(row["capacity_blocks"])) for row in rows]
    assert found == [int(row["hit_blocks"]) for row in rows]


@pytest.mark.parametrize("name", ["conversation", "synthetic", "agentic", "edge"])
def test_analyze_and_replay_agree_on_tokens_and_compute(shared, name):
    replica = Replica(load_model("llama-3.1-8b"), load_gpu("h100"))
    accounting = Accounting(shared_trace(shared, name), replica)
    sizes = [parse_size(f"{blocks}blocks") for blocks in (7, 333, 12_345, 99_999)]
    curve = {point.capacity_blocks: point for point in analyze(accounting, sizes).lru_curve}
    for result in compare_policies(accounting, [PolicySpec.parse("lru")], sizes).results:
        point = curve[result.capacity_blocks]
        assert point.hit_tokens == result.hit_tokens
        assert point.token_hit_ratio == result.token_hit_ratio
        assert point.compute_saved_ratio == pytest.approx(result.compute_saved_ratio, rel=1e-9)


def test_the_smallest_capacity_that_reaches_a_target():
    # The second AB lies under X, so its blocks hit at 2 and 3. The second X lies under AB.
    curve = curve_of(trace_of(letters("AB X AB X")))
    assert [curve.hit_blocks(capacity) for capacity in range(5)] == [0, 0, 1, 3, 3]
    needed = [curve.capacity_for(curve.hit_blocks, target) for target in (1, 2, 3, 4)]
    assert needed == [2, 3, 3, None]


def test_the_capacity_for_a_share_of_the_ceiling():
    # Of 100 reuses, 92 need one block, 4 need two and 4 need four.
    analysis = analyze(Accounting(trace_of(letters("A" * 93 + "BCBCBC" + "WXYZ" * 2))))
    assert analysis.unlimited.hit_blocks == 100
    assert [
        (need.ceiling_ratio, need.for_hits.capacity_blocks) for need in analysis.capacity_needed
    ] == [(0.9, 1), (0.95, 2), (0.99, 4)]
