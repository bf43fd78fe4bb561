import math
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from kvtune.analysis.reuses import find_reuses
from kvtune.estimator.hazard import AGES, HazardModel, best_yield, return_rates
from kvtune.estimator.history import ADDED, EARLIER, KINDS, LEFT, SHARED, History, finish, record
from kvtune.native.jit import kernel
from kvtune.policies.core.interface import Setup
from kvtune.policies.forecast.predictor import ReusePredictor, whole_log
from kvtune.traces.synth.generate import generate
from tests.support.replays import hits, replay, squared_cost
from tests.support.traces import branching_prompts, capacities_for, letters, trace_of


def telltale_trace(requests=1500):
    """Synthetic: a prompt with a short answer comes back once, 30 s later. Others never do."""
    rng, rows = random.Random(0), []
    for number in range(requests):
        prompt, returns = [4 * number, 4 * number + 1], rng.random() < 0.25
        rows.append((number, prompt, 20 if returns else 2000))
        if returns:
            rows.append((number + 30.5, prompt, 2000))
    times_s, prompts, outputs = zip(*sorted(rows), strict=True)
    return trace_of(prompts, times_s=times_s, output_tokens=outputs)


def predictor_of(trace):
    return ReusePredictor.of(Setup(trace, 1, squared_cost(trace)), 0, whole_log())


def test_a_prompt_is_cut_into_parts_whose_fates_are_noted():
    parts = predictor_of(trace_of(letters("SABC SXY SABCD SXZ SAQ"))).history.parts

    def spans(request):
        return {
            k: (p["start"], p["end"]) for k, p in enumerate(parts[request]) if p["end"] > p["start"]
        }

    assert spans(1) == {SHARED: (0, 1), ADDED: (1, 3), LEFT: (2, 3)}
    assert spans(2) == {SHARED: (0, 1), EARLIER: (1, 4), ADDED: (4, 5), LEFT: (2, 5)}
    assert (parts[2, EARLIER]["returns"], parts[2, EARLIER]["gap_s"]) == (1, 2)
    assert (parts[1, ADDED]["returned"], parts[1, ADDED]["ended_s"]) == (True, 3)
    assert (parts[2, ADDED]["returned"], parts[2, ADDED]["ended_s"]) == (False, 4)
    assert parts[2, LEFT]["ended_s"] == math.inf


def test_the_yield_of_a_steady_rate_is_that_rate_and_a_later_peak_lifts_it():
    assert best_yield(np.full(AGES, 0.2), 3) == pytest.approx(0.2)
    rates = np.full(AGES, 1e-12)
    rates[1] = 1e6  # everything returns at 0.5 s
    assert best_yield(rates, 0) == pytest.approx(1 / 0.5, rel=1e-4)
    assert best_yield(rates, 2) < 1e-9


@kernel
def fill_compiled_rates(predictor, slot, rates):
    predictor.arrivals.count.slots = slot + 1
    for kind in range(KINDS):
        predictor.fill_rates(slot, kind, 0, rates[kind])


def test_compiled_and_plain_predictions_agree():
    """The plain side is what the plug-in runs: the estimator as Python and numpy."""
    prompts = branching_prompts(1, 400)
    trace = trace_of(prompts, output_tokens=[number % 9 * 40 for number in range(400)])
    compiled, reuses = predictor_of(trace), find_reuses(trace)
    history, model = History.of(len(trace), trace.block_tokens), HazardModel(seed=0)
    history.requests["time_s"] = trace.arrival_s
    for name in ("blocks", "input_tokens", "output_tokens"):
        history.requests[name] = getattr(trace, name)
    rates = np.zeros((KINDS, AGES), np.float32)
    for slot in range(len(trace)):
        record(history, slot, reuses[reuses.request == slot])
        if slot + 1 == model.next_training:
            model.learn(history)
        finish(history, slot, trace.output_tokens[slot])
        fill_compiled_rates(compiled, slot, rates)
        plain_rates = return_rates(model.weights, history.codes[slot, :LEFT])
        assert rates[:LEFT] == pytest.approx(plain_rates, rel=1e-4, abs=0)
    assert model.weights.any()
    assert (compiled.history.codes == history.codes).all()


def test_learns_who_comes_back():
    trace = telltale_trace()
    late = slice(len(trace) // 2, None)
    assert sum(hits(trace, "lru", 30)[late]) == 0
    assert sum(hits(trace, "forecast", 30)[late]) > 0.9 * sum(hits(trace, "belady", 30)[late])


def test_learns_that_a_last_turn_does_not_come_back():
    """Synthetic: nothing but the hint tells which prompts return, once, 30 s later."""
    trace = replace(telltale_trace(), output_tokens=np.zeros(len(telltale_trace()), np.int64))
    late = slice(len(trace) // 2, None)
    best = sum(hits(trace, "belady", 30)[late])
    assert sum(hits(trace, "forecast:hints=true", 30)[late]) > 0.9 * best
    assert sum(hits(trace, "forecast", 30)[late]) < 0.6 * best


def test_is_lru_before_it_has_learnt_anything():
    trace = trace_of(letters("ABCADBEACB"))
    assert hits(trace, "forecast", 3) == hits(trace, "lru", 3)


@pytest.mark.parametrize("policy", ["forecast", "forecast:min_return=0.1:headroom=0.2"])
def test_never_makes_a_hole(policy):
    for seed in range(4):
        prompts = branching_prompts(seed, 400)
        for capacity in capacities_for(prompts):
            assert not replay(trace_of(prompts), (policy, capacity), rule="any").holes.any()


def test_what_it_learns_comes_from_the_past_alone():
    prompts = branching_prompts(1, 600)
    times_s = [number // 3 for number in range(600)]
    whole = hits(trace_of(prompts, times_s=times_s), "forecast", 40)
    for kept in (64, 200, 449):
        assert (
            hits(trace_of(prompts[:kept], times_s=times_s[:kept]), "forecast", 40) == whole[:kept]
        )


def test_each_objective_wins_its_own_measure():
    trace = generate("agent", requests=3000, seed=5, block_tokens=256)
    by_compute, by_hits = (
        replay(trace, (policy, trace.unique_blocks // 25))
        for policy in ("forecast", "forecast:objective=hits")
    )
    assert by_compute.saved_cost.sum() > by_hits.saved_cost.sum()
    assert by_compute.hit_blocks.sum() < by_hits.hit_blocks.sum()


def test_keeps_what_will_not_return_out_of_a_lower_tier():
    trace = telltale_trace()
    everything, chosen = (
        replay(trace, ("lru", 4), (policy, 400))
        for policy in ("forecast", "forecast:min_return=0.3")
    )
    late = np.s_[1, len(trace) // 2 :]
    assert chosen.written_blocks[late].sum() < 0.35 * everything.written_blocks[late].sum()
    assert chosen.hit_blocks[late].sum() > 0.95 * everything.hit_blocks[late].sum()


def test_early_demotion_spares_requests_the_wait():
    trace = trace_of(letters("ABCDEFGH"))
    late, early = (
        replay(trace, (policy, 4), ("lru", 10, "exclusive"))
        for policy in ("forecast", "forecast:headroom=0.25")
    )
    assert late.waited_blocks[1].tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert early.waited_blocks[1].tolist() == [0] * 8
    assert early.written_blocks[1].tolist() == late.written_blocks[1].tolist()
    burst = trace_of(letters("ABCDEFGH"), times_s=[0] * 8)
    rushed = replay(burst, ("forecast:headroom=0.25", 4), ("lru", 10, "exclusive"))
    assert rushed.waited_blocks[1].tolist() == late.waited_blocks[1].tolist()


def test_the_estimator_needs_only_numpy():
    code = "import sys, kvtune.estimator.hazard; print({'numba', 'polars'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
