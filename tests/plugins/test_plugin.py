"""The plug-in behind a stand-in for vLLM. test_plugin_in_vllm.py uses the real thing."""

import math
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from benchmarks.plugin_driver import TraceClock, key_of, serve, workload_of
from kvtune.engines.vllm import offload_forecast
from kvtune.errors import InputError
from kvtune.estimator.hazard import AGES, best_yield, best_yields
from kvtune.models.catalog import load_model
from kvtune.models.kv_groups import KvGroup
from kvtune.native.jit import kernel
from kvtune.plugins.vllm import forecaster, key_memory
from kvtune.plugins.vllm.policy import ChunkPolicy
from kvtune.plugins.vllm.settings import DOUBLING_VARIABLE, doubling_tokens, environment_for
from kvtune.sim.replay import Replayer
from kvtune.traces.synth.generate import generate
from tests.support import vllm_stand_in
from tests.support.plugin_storm import CAPACITY, storm
from tests.support.replays import tier
from tests.support.traces import trace_of
from tests.support.vllm_stand_in import Manager, Request

MODEL = load_model("qwen3-coder-30b-a3b")


class Dram:
    """Chunks are letters, and requests come a minute apart."""

    def __init__(self, capacity):
        self.clock, self.requests = TraceClock(), 0
        self.policy = ChunkPolicy(capacity, math.inf, self.clock)
        self.manager = Manager(self.policy, capacity)

    def start(self, word, loaded=slice(0), groups=1):
        self.clock.now_s, self.requests = self.clock.now_s + 60, self.requests + 1
        request = Request(str(self.requests))
        for depth, letter in enumerate(word, 1):
            for group in range(groups):
                request.set_offload_key_position(key_of(ord(letter), group), 64 * depth)
        self.manager.prepare_load(keys(word[loaded]), request)
        self.manager.complete_load(keys(word[loaded]), request)
        offered = list(request.positions)[loaded.stop :]
        written = self.manager.prepare_store(offered, request).keys_to_store
        self.manager.complete_store(written, request)
        return request

    def serve(self, *words, **options):
        for word in words:
            self.manager.on_request_finished(self.start(word, **options))
        return self

    def evict(self, count, protected=""):
        self.clock.now_s += 1
        victims = self.policy.evict(count, set(keys(protected)))
        return victims and "".join(chr(key[-5]) for key, _ in victims)


def keys(word):
    return [key_of(ord(letter)) for letter in word]


def test_it_starts_as_lru_and_takes_each_branch_from_its_deep_end():
    assert Dram(9).serve("ABC", "MN", "XY", "MNO").evict(8) == "CBAYXONM"
    assert Dram(9).serve("ABC", "ABD").evict(4) == "CDBA"


def test_a_head_that_hbm_served_counts_as_used():
    dram = Dram(9).serve("ABC", "XY").serve("ABCD", loaded=slice(2, 3))
    assert dram.evict(6) == "YXDCBA"


def test_kv_groups_shrink_in_step():
    assert Dram(12).serve("ABC", "XY", groups=2).evict(7) == "CCBBAAY"


def test_the_chunks_of_a_running_request_go_last():
    dram = Dram(9).serve("AB")
    dram.start("ABC")
    assert dram.serve("XY").evict(5) == "YXCBA"


def test_pinned_and_protected_chunks_stay_and_a_refusal_changes_nothing():
    dram = Dram(9).serve("AB", "MN", "XY")
    dram.manager.prepare_load(keys("B"), reader := Request("reader"))
    assert dram.evict(5, protected="N") is None
    assert dram.evict(2, protected="N") == "YX"
    dram.manager.complete_load(keys("B"), reader)
    assert dram.evict(4) == "NMBA"


def test_leased_chunks_go_last_until_the_lease_ends():
    dram = Dram(9).serve("AB", "MN", "XY")
    for key in keys("ABMN"):
        dram.policy.on_retention_changed(key, True)
    assert dram.evict(1) == "Y"
    for key in keys("MN"):
        dram.policy.on_retention_changed(key, False)
    assert dram.evict(5) == "NMXBA"


def test_a_failed_write_leaves_its_parent_a_leaf():
    dram, request = Dram(9).serve("AB"), Request("failing")
    for depth, key in enumerate(keys("ABC"), 1):
        request.set_offload_key_position(key, 64 * depth)
    written = dram.manager.prepare_store(keys("ABC"), request).keys_to_store
    dram.manager.on_request_finished(request)
    dram.manager.complete_store(written, request, success=False)
    assert dram.serve("XYZ").evict(5) == "BAZYX"


def test_keys_without_positions_are_taken_in_order():
    dram, request = Dram(9), Request("bare")
    dram.manager.complete_store(dram.manager.prepare_store(keys("ABC"), request).keys_to_store, 0)
    dram.manager.on_request_finished(request)
    assert dram.evict(3) == "CBA"


def test_chunks_that_outlive_the_history_go_first_even_if_their_request_never_ends(monkeypatch):
    monkeypatch.setattr(forecaster, "REMEMBERED_REQUESTS", 4)
    dram = Dram(9)
    dram.start("A")
    assert dram.serve("M", *["XYZ"] * 4).evict(5) == "AMZYX"


def test_old_keys_are_forgotten_a_generation_at_a_time(monkeypatch):
    monkeypatch.setattr(key_memory, "GENERATION_TOKENS", 64)
    memory = key_memory.KeyMemory(capacity_chunks=4)  # 8 keys a generation
    for request in range(100):
        memory.use({64: request}, request, oldest=0)
        assert len(memory) < 16
    assert memory.use({64: 88, 128: 99}, 100, oldest=0).tolist() == [(99, 64, 64), (88, 0, 64)]
    assert memory.use({64: 87}, 101, oldest=0).tolist() == []


@pytest.mark.parametrize("seed", range(4))
def test_it_keeps_the_contract_in_a_storm(seed):
    ticks = iter(range(10**6))
    policy = ChunkPolicy(CAPACITY, 100.0, lambda: next(ticks))
    storm(Manager(policy, CAPACITY), Request, None, seed)


@kernel
def compiled_best_yield(rates, age):
    return best_yield(rates, age)


def test_the_bulk_score_is_the_compiled_one():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.uniform(-30, 3, (200, AGES))).astype(np.float32)
    ages = rng.integers(AGES, size=200)
    compiled = list(map(compiled_best_yield, rates, ages))
    assert best_yields(rates, ages) == pytest.approx(compiled, rel=1e-6, abs=0)


def served_and_predicted(trace, capacity, hbm_blocks=0, groups=1):
    """Each request's blocks loaded from DRAM: by the plug-in, in the replay, and under LRU."""
    costs = MODEL.prefill_flops(np.arange(trace.longest_blocks + 1) * trace.block_tokens)
    above = [tier("vllm-lru", hbm_blocks)] if hbm_blocks else []
    predicted, lru = (
        Replayer(trace, costs).run([*above, tier(policy, capacity)]).ledger.hit_blocks
        for policy in ("vllm-offload-forecast", "vllm-offload-lru")
    )
    clock, workload = TraceClock(), workload_of(trace, predicted[0] if above else None)
    policy = ChunkPolicy(capacity * groups, doubling_tokens(environment_for(MODEL)), clock)
    served, _ = serve(Manager(policy, capacity * groups), Request, None, clock, workload, groups)
    return np.array(served), predicted[-1], lru[-1]


def assert_alike(served, predicted):
    """Rounding may swap two leaves of nearly equal worth."""
    assert np.abs(served - predicted).sum() <= 0.002 * predicted.sum()


@pytest.mark.parametrize(("hbm_share", "groups"), [(0, 1), (0.02, 1), (0, 2)])
def test_the_replay_predicts_each_request(hbm_share, groups):
    trace = generate("chat", requests=1500, seed=3, block_tokens=64)
    capacity, hbm_blocks = trace.unique_blocks // 12, int(hbm_share * trace.unique_blocks)
    served, predicted, lru = served_and_predicted(trace, capacity, hbm_blocks, groups)
    assert_alike(served, predicted)
    assert served.sum() > lru.sum()


def test_the_replay_forgets_the_keys_that_the_plug_in_forgets(monkeypatch):
    """Prompts that come round too late to be recognised can't be learnt."""
    rng = np.random.default_rng(0)
    prompts = [[n % 120] if n % 2 else [1000 + n, 0] for n in range(2000)]
    times_s = rng.exponential(size=len(prompts)).cumsum().tolist()
    remembering, _, _ = served_and_predicted(
        trace_of(prompts, times_s=times_s, block_tokens=64), 16
    )
    for module in (key_memory, offload_forecast):
        monkeypatch.setattr(module, "GENERATION_TOKENS", 64)
    served, predicted, _ = served_and_predicted(
        trace_of(prompts, times_s=times_s, block_tokens=64), 16
    )
    assert_alike(served, predicted)
    assert served.sum() < remembering.sum()


@pytest.mark.parametrize(
    ("model", "tokens"),
    [
        ("qwen3-coder-30b-a3b", 2 * 2_730_491_904 // (4 * 48 * 32 * 128)),
        ("llama-3.1-8b", 2 * 6_979_321_856 // (4 * 32 * 32 * 128)),
    ],
)
def test_the_environment_carries_the_depth_at_which_cost_doubles(model, tokens):
    assert doubling_tokens(environment_for(load_model(model))) == tokens


def test_cost_never_doubles_where_every_layer_is_windowed():
    model = replace(MODEL, kv_groups=(KvGroup("windowed", 48, window_tokens=4096),))
    assert doubling_tokens(environment_for(model)) == math.inf


@pytest.mark.parametrize("value", ["lots", "0", "-5", "nan"])
def test_a_bad_setting_stops_the_plug_in_with_one_message(monkeypatch, value):
    monkeypatch.setitem(sys.modules, "vllm.v1.kv_offload.cpu.policies.base", vllm_stand_in)
    monkeypatch.delenv(DOUBLING_VARIABLE, raising=False)
    plug_in = import_module("kvtune.engines.vllm_plugin").ForecastPolicy
    assert plug_in(cache_capacity=8).cache_capacity == 8
    monkeypatch.setenv(DOUBLING_VARIABLE, value)
    with pytest.raises(InputError, match=f"{DOUBLING_VARIABLE} is '{value}'"):
        plug_in(cache_capacity=8)


def test_it_imports_nothing_but_numpy():
    script = """
import sys, numpy.random
from tests.support import vllm_stand_in
sys.modules["vllm.v1.kv_offload.cpu.policies.base"] = vllm_stand_in
before = set(sys.modules)
from kvtune.engines.vllm_plugin import ForecastPolicy
ForecastPolicy(cache_capacity=8)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert set(printed.split()) - {"numpy"} == {"kvtune"}
