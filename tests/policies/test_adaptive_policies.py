"""LIRS, W-TinyLFU, LeCaR and LHD on cases worked out by hand, and on synthetic patterns."""

import numba
import pytest

from kvtune.policies.classic.hit_density import HitDensity, bucket_of, width_of
from kvtune.policies.classic.sketch import Sketch
from tests.support.driver import Driver
from tests.support.replays import hits
from tests.support.shared_data import generated_rows, generated_trace
from tests.support.traces import letters, trace_of


def victims(policy, capacity, text):
    """Replay `letters(text)`, and spell out what was evicted."""
    prompts = letters(text)
    driver, names, spelled = Driver(trace_of(prompts), policy, capacity), {}, ""
    for request, prompt in enumerate(prompts):
        driver.arrive(request)
        blocks = driver.prompt(request)
        names.update(zip(blocks, map(chr, prompt), strict=True))
        evicted, _ = driver.use(blocks)
        driver.release(blocks)
        spelled += "".join(names[block] for block in evicted)
    return spelled


def loop(keys, laps):
    return trace_of([[key] for key in range(keys)] * laps)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("ABCDEF", "CDE", id="a scan passes through the one HIR place"),
        pytest.param("ABCCD", "A", id="a HIR hit in the stack demotes the stalest LIR block"),
        pytest.param("ABCABCD", "C", id="a HIR hit below the stack doesn't"),
        pytest.param("ABCDCEAF", "CDAEA", id="a ghost in the stack returns as LIR"),
        pytest.param("ABCDABCE", "CDC", id="a ghost below the stack doesn't"),
        pytest.param("ABCDEFGCH", "CDEFGC", id="the fourth ghost pushes out the first"),
        pytest.param("A B C XY D E", "CAYX", id="a large request takes the stalest LIR block"),
        pytest.param("A B C XY B X D E", "CAYD", id="and a HIR hit then fills its place"),
    ],
)
def test_lirs_with_two_lir_blocks_and_one_hir(text, expected):
    assert victims("lirs", 3, text) == expected


def test_lirs_keeps_its_share_of_a_loop():
    assert sum(hits(loop(keys=15, laps=4), "lirs:hir=0.2", 10)) == 3 * 8


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("ABCDDEF", "CAE", id="a candidate must beat the incumbent, not tie"),
        pytest.param("ABCDCE", "CDA", id="a count outlives an eviction"),
        pytest.param("ABCADDE", "CB", id="a hit protects a block"),
        pytest.param("ABCABDDDE", "CA", id="the next hit sends it back on probation"),
        pytest.param("A B C XY D E", "CAYX", id="blocks that overflow the window still duel"),
    ],
)
def test_wtinylfu_with_one_block_in_each_segment(text, expected):
    assert victims("wtinylfu", 3, text) == expected


def test_wtinylfu_forgets_what_was_once_hot():
    # Counts stop at 15, so without ageing nothing could ever beat A.
    assert "A" in victims("wtinylfu", 2, "A" * 20 + "BC" * 20)


def test_the_sketch_counts_to_15_and_halves_after_a_sample():
    sketch = Sketch.of(blocks=100, sample_uses=30)
    for _ in range(20):
        sketch.add(33, 1)
    for _ in range(3):
        sketch.add(33, 3)
    sketch.age_if_due()
    assert [sketch.uses_of(block) for block in (1, 32, 33, 34, 35, 36)] == [0, 0, 15, 3, 3, 0]
    sketch.add(35, 1)
    sketch.age_if_due()
    assert [sketch.uses_of(block) for block in (33, 34, 35)] == [7, 1, 2]


def test_lecar_turns_from_the_expert_that_it_regrets():
    """After AAB, LRU would evict A and LFU would evict B. Either one is asked for again."""
    first_victims = set()
    for seed in range(12):
        policy = f"lecar:learning_rate=100:seed={seed}"
        first = victims(policy, 2, "AABC")
        first_victims.add(first)
        if first == "A":  # both experts then evict B, and LFU spares C, which has more hits
            assert victims(policy, 2, "AABCACCAD") == "ABA"
        else:  # LRU evicts A in spite of its hit
            assert victims(policy, 2, "AABCB") == "BA"
    assert first_victims == {"A", "B"}


@numba.njit
def densities_after(model, hit_age, eviction_age):
    model.count_hit(1, hit_age)
    model.count_eviction(1, eviction_age)
    model.fit()
    return model.at(1, 0), model.at(1, 1), model.at(1, 2), model.at(0, 0)


def test_hit_density_is_hits_per_time_held_and_old_counts_decay():
    model = HitDensity.empty()
    # From age 0 the two blocks are held for 2 + 4 accesses, and from age 1 for 1 + 3.
    assert densities_after(model, 1, 3) == pytest.approx((1 / 6, 1 / 4, 0, 0))
    assert densities_after(model, 2, 0) == pytest.approx(
        (1.9 / (0.9 * 6 + 3 + 1), 1.9 / (0.9 * 4 + 2), 1 / (0.9 * 2 + 1), 0)
    )


def test_a_bucket_is_as_wide_as_the_ages_in_it():
    bucket_in_kernel = numba.njit(lambda age: bucket_of(age))
    buckets = [bucket_in_kernel(age) for age in range(1024)]
    assert buckets == [bucket for bucket in range(64) for _ in range(width_of(bucket))]


def test_lhd_evicts_the_oldest_request_deepest_first_but_spares_an_explorer():
    # A is the one explorer, and nothing has been learned yet.
    assert victims("lhd:samples=500", 6, "A BCD EF WXYZ") == "DCBF"


def test_lhd_learns_to_keep_most_of_a_loop_that_defeats_lru():
    trace, most_hits = loop(keys=150, laps=100), 99 * 100
    assert sum(hits(trace, "lru", 100)) == 0
    assert sum(hits(trace, "lhd", 100)) > 0.75 * most_hits


def test_lhd_beats_lru_on_the_zipf_keys():
    rows = [row for row in generated_rows("libcachesim_hits") if row["policy"] == "lru"]
    assert rows
    for row in rows:
        found = sum(hits(generated_trace("zipf_keys"), "lhd", int(row["capacity_blocks"])))
        assert found > int(row["hits"]), row


def test_the_seed_changes_what_lhd_samples():
    trace = loop(keys=150, laps=10)
    assert hits(trace, "lhd:seed=1", 100) != hits(trace, "lhd:seed=2", 100)
