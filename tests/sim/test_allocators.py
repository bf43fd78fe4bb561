import pytest

from kvtune.sim.allocators import compare_allocators
from tests.support.traces import trace_of


def shares(result):
    names = ("token", "reserved", "internal_waste", "external_waste")
    return [getattr(result, f"{name}_ratio") for name in names]


def test_by_hand():
    # Each request holds 20, 21 and 22 tokens in its three steps, of 300.
    trace = trace_of([[n] for n in range(100)], extra_tokens=4, output_tokens=3)
    results = compare_allocators(trace, pool_tokens=300, max_tokens=128)
    for result, (running, size) in zip(
        results, [(2, 128), (9, 32), (13, 22), (9, 32), (4, 64), (1, 256)], strict=True
    ):
        tokens = [21 * running, running, (size - 22) * running, 300 - size * running]
        assert result.mean_running_requests == running
        assert shares(result) == pytest.approx([count / 300 for count in tokens])


def test_only_paged_memory_can_use_scattered_gaps():
    # The first and third end at once, and leave 32 tokens free on both sides of the second.
    trace = trace_of([[1], [2], [3], [4, 5]], output_tokens=[1, 9, 1, 1])
    by_name = {(r.allocator, r.page_tokens): r for r in compare_allocators(trace, 64 - 8, 32)}
    assert by_name["exact-length", None].mean_running_requests == pytest.approx((3 + 8) / 9)
    assert by_name["paged", 256].rejected_requests == 4


def test_nothing_is_compared_where_everything_fits():
    assert compare_allocators(trace_of([[1], [2]]), 10_000, 64) == []


def test_on_azure_they_rank_as_in_the_paper(kvtune, shared):
    trace = shared / "traces/formats/azure_code.csv"
    document = kvtune("simulate", trace, "--model llama-3.1-8b --json").document
    useful = [result["token_ratio"] for result in document["allocators"][:4]]
    assert useful == sorted(set(useful))
    assert useful[-1] > 0.95
    assert document["results"][0]["token_hit_ratio"] is None
