import numpy as np
import pytest

from kvtune.sim.admission import entry_times_s
from tests.support.serving import deployment, served
from tests.support.traces import letters, trace_of


def replicas_of(trace, router, replicas=2):
    return served(trace, ("vllm-lru", 40), router=router, replicas=replicas).requests.replica


def test_round_robin():
    assert replicas_of(trace_of(letters("AAAAA")), "round-robin", 3).tolist() == [0, 1, 2, 0, 1]


def test_random_is_even_and_seeded():
    trace = trace_of(letters("A" * 900))
    chosen = replicas_of(trace, "random", 3)
    assert np.bincount(chosen) == pytest.approx([300] * 3, abs=45)
    assert (chosen == replicas_of(trace, "random", 3)).all()


def test_least_load_avoids_a_long_answer():
    trace = trace_of(letters("ABCD"), times_s=[0, 0.1, 0.2, 0.3], output_tokens=[400, 1, 1, 1])
    assert replicas_of(trace, "least-load").tolist() == [0, 1, 1, 1]


def test_sticky_follows_the_conversation_and_prefix_the_blocks():
    trace = trace_of(letters("AB CD CDE ABF"), conversations=["x", "y", "x", "y"])
    assert replicas_of(trace, "sticky").tolist() == [0, 1, 0, 1]
    assert replicas_of(trace, "prefix").tolist() == [0, 1, 1, 0]
    assert replicas_of(trace, "prefix-approx").tolist() == [0, 1, 1, 0]


def test_only_the_precise_router_knows_what_output_has_evicted():
    # The first answer fills replica 0, so AB is nowhere. With equal scores it is replica 1's turn.
    trace = trace_of(letters("AB C D ABE"), times_s=[0, 1, 2, 20], output_tokens=[1, 1, 39 * 16, 1])
    assert replicas_of(trace, "prefix").tolist() == [0, 1, 0, 1]
    assert replicas_of(trace, "prefix-approx").tolist() == [0, 1, 0, 0]


def test_a_hot_prefix_spills_over_to_an_idle_replica():
    trace = trace_of(letters("AB " * 9), times_s=[0] + [1] * 8, extra_tokens=9, output_tokens=9)
    assert set(replicas_of(trace, "prefix")[1:]) == {0, 1}


def test_a_conversation_is_held_until_its_working_set_fits():
    # Blocks come back after 10 s, so AB counts until 20 s. CD then keeps its own pace.
    trace = trace_of(
        letters("AB CD AB CD"), times_s=[0, 1, 10, 11], conversations=["x", "y", "x", "y"]
    )
    tight, roomy = (deployment(("lru", 4), admission_limit=limit) for limit in (0.75, 1))
    assert entry_times_s(trace, tight).tolist() == [0, 20, 10, 30]
    assert entry_times_s(trace, roomy).tolist() == [0, 1, 10, 11]
