"""The plug-ins behind stand-ins for vLLM. tests/servers has the real thing."""

import math
import random
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from kvtune.errors import InputError, MissingResourceError
from kvtune.estimator import plugin_rules
from kvtune.estimator.hazard import AGE_WIDTHS_S, AGES, best_yield
from kvtune.models.catalog import load_model
from kvtune.models.kv_groups import KvGroup
from kvtune.plugins.core import forecaster
from kvtune.plugins.core.settings import DOUBLING_VARIABLE, doubling_tokens, environment_for
from kvtune.plugins.vllm import internals
from kvtune.plugins.vllm.free_queue import FreeQueue
from kvtune.sim.replay import Replayer
from kvtune.traces.shaping import with_output
from kvtune.traces.synth.generate import generate
from tests.support import vllm_stand_in
from tests.support.replays import tier
from tests.support.traces import trace_of
from tests.support.vllm_stand_in import FULL, WINDOWED, Context, Dram, Hbm, key_of

MODEL = load_model("qwen3-coder-30b-a3b")
DOUBLING_TOKENS = doubling_tokens(environment_for(MODEL))


class Letters(Dram):
    """Chunks are letters, and requests come a minute apart."""

    def __init__(self, capacity, groups=(FULL,)):
        super().__init__(capacity, math.inf, groups)
        self.time_s = 0

    def queue(self, word):
        self.time_s += 60
        return self.arrive(hashes(word), self.time_s)

    def run(self, *words, hbm_blocks=0):
        for word in words:
            self.time_s += 60
            self.serve(hashes(word), self.time_s, hbm_blocks=hbm_blocks)
        return self

    def victims(self, count, protected=""):
        return "".join(chr(key[0]) for key, _ in self.evict(count, keys(protected)))


def hashes(word):
    return [letter.encode() for letter in word]


def keys(word, group=0):
    return [key_of(block_hash, group) for block_hash in hashes(word)]


def test_it_starts_as_lru_and_takes_each_branch_from_its_deep_end():
    assert Letters(9).run("ABC", "MN", "XY", "MNO").victims(8) == "CBAYXONM"
    assert Letters(9).run("ABC", "ABD").victims(4) == "CDBA"


def test_a_head_that_hbm_served_counts_as_used():
    assert Letters(9).run("ABC", "XY").run("ABCD", hbm_blocks=2).victims(6) == "YXDCBA"


def test_kv_groups_shrink_in_step():
    assert Letters(12, (FULL, FULL)).run("ABC", "XY").victims(7) == "CCBBAAY"


def test_what_queued_requests_will_hit_goes_last_and_the_first_in_line_keeps_it_longest():
    dram = Letters(9).run("AB", "MN", "PQ")
    dram.queue("MNO"), dram.queue("ABC")
    assert dram.run("XY").victims(8) == "QPYXBANM"


def test_a_request_that_gives_up_in_the_queue_protects_nothing():
    dram = Letters(9).run("AB")
    waiting = dram.queue("ABC")
    dram.run("XY").finish(waiting)
    assert dram.run("MN").victims(2) == "BA"


def test_a_running_request_holds_no_chunks():
    dram = Letters(9)
    running = dram.queue("AB")
    dram.complete_store(dram.prepare_store(keys("AB"), running)[0])
    assert dram.run("XY").victims(2) == "BA"


def test_a_long_prompt_keeps_its_head_while_it_stores_the_rest():
    dram = Letters(4).run("XY")
    context = dram.queue("ABCD")
    dram.queue("XYZ")
    for piece in ("AB", "CD"):
        dram.complete_store(dram.prepare_store(keys(piece), context)[0])
    assert list(dram.chunks) == keys("ABCD")


def test_pinned_and_protected_chunks_stay_and_a_refusal_changes_nothing():
    dram = Letters(9).run("AB", "MN", "XY")
    dram.prepare_load(keys("B"), Context())
    assert dram.policy.evict(5, set(keys("N"))) is None
    assert dram.victims(2, protected="N") == "YX"
    dram.complete_load(keys("B"))
    assert dram.victims(4) == "BANM"


def test_leased_chunks_go_last_until_the_lease_ends():
    dram = Letters(9).run("AB", "MN", "XY")
    for key in keys("ABMN"):
        dram.set_leased(key, True)
    assert dram.victims(1) == "Y"
    for key in keys("MN"):
        dram.set_leased(key, False)
    assert dram.victims(5) == "NMXBA"


def test_a_failed_write_leaves_its_parent_a_leaf():
    dram = Letters(9).run("AB")
    written, _ = dram.prepare_store(keys("ABC"), dram.queue("ABC"))
    assert dram.run("XYZ").victims(1) == "Z"
    dram.complete_store(written, success=False)
    assert dram.victims(4) == "BAYX"


@pytest.mark.parametrize("earlier", [[], ["MN"]])
def test_what_was_fetched_for_a_peer_goes_first(earlier):
    dram = Letters(9).run(*earlier)
    dram.complete_store(dram.prepare_store(keys("AB"), Context())[0])
    assert dram.run("XY").victims(2) == "AB"


def test_a_window_that_later_turns_have_passed_goes_when_lru_would_drop_it():
    """Of 8 slots the three windows take 3, and LRU keeps the latest 5 blocks: ABC and XY."""
    dram = Letters(8, (FULL, WINDOWED))
    for word in ("A", "ABC", "XY", "XYZ"):
        context = dram.queue(word)
        written, victims = dram.prepare_store(keys(word) + keys(word[-1], group=1), context)
        dram.complete_store(written)
        dram.finish(context)
    assert [key for key, _ in victims] == keys("A", group=1) + keys("C")


def test_chunks_that_outlive_the_history_go_first_even_if_their_request_never_starts(monkeypatch):
    monkeypatch.setattr(forecaster, "REMEMBERED_REQUESTS", 4)
    dram = Letters(9).run("A")
    dram.queue("AB")
    assert dram.run("M", *["XYZ"] * 4).victims(5) == "AMZYX"


@pytest.mark.parametrize(("is_sent_back", "hit_blocks"), [(True, 2), (False, 1)])
def test_answers_are_kept_once_clients_are_seen_to_send_them_back(is_sent_back, hit_blocks):
    """The last three requests need 7 of 6 blocks: the oldest goes, or else a useless answer."""
    hbm = Hbm(6, math.inf)
    for number in range(40):
        prompt, answer, other = (f"{name}{number}".encode() for name in "pao")
        hbm.serve([prompt, answer], 100.0 * number, 65)
        hbm.serve([prompt, answer if is_sent_back else other], 100.0 * number + 1, 129)
    hbm.serve([b"old", b"older"], 10_000, 129)
    hbm.serve([b"p", b"a"], 20_000, 65)
    hbm.serve([b"x", b"y"], 20_001, 129)
    assert hbm.serve([b"p", b"a"], 20_002, 129) == hit_blocks


def test_its_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(plugin_rules, "GENERATION_TOKENS", 64)
    hbm = Hbm(8, math.inf)  # a generation is then 16 blocks, of at least one to a run
    for number in range(2000):
        hbm.serve([b"system", b"p%d" % number, b"a%d" % number], number, 129)
        assert len(hbm.evictor.tree) <= 2 * 2 * 16 + 8


@pytest.mark.parametrize("seed", range(4))
def test_it_keeps_the_contract_in_a_storm(seed):
    """Overlapping requests, two KV groups, failed writes, leases and a reset, in a drawn order."""
    rng, dram = random.Random(seed), Dram(40, 100.0, (FULL, WINDOWED))
    prompts, running, seen = [[]], [], Counter()

    def life(number):
        earlier = rng.choice(prompts[-12:])
        added = [b"%d.%d" % (number, block) for block in range(rng.randint(0, 5))]
        prompts.append(prompt := earlier[: rng.randint(len(earlier) // 2, len(earlier))] + added)
        context = dram.arrive(prompt, number)
        yield
        wanted = [key_of(block_hash, group) for block_hash in prompt for group in range(2)]
        start = end = 2 * rng.randint(0, len(prompt))
        while end < len(wanted) and dram.is_ready(wanted[end]):
            end += 1
        dram.prepare_load(wanted[start:end], context)
        yield
        dram.complete_load(wanted[start:end])
        middle = rng.randint(end, len(wanted))
        for batch in (wanted[end:middle], wanted[middle:]):
            written, victims = dram.prepare_store(batch, context)
            if any(chunk.lease_cnt for _, chunk in victims):
                others = (chunk for key, chunk in dram.chunks.items() if key not in batch)
                assert all(chunk.lease_cnt or chunk.ref_cnt for chunk in others)
                seen["evicted a leased chunk"] += 1
            yield
            dram.complete_store(written, success := rng.random() < 0.9)
            seen.update(loaded=end > start, evicted=bool(victims), failed=not success)
        dram.finish(context)

    for step in range(4000):
        if len(running) < rng.randint(1, 5):
            running.append(life(step))
        if next(request := rng.choice(running), "done"):
            running.remove(request)
        if dram.chunks and rng.random() < 0.3:
            key = rng.choice(sorted(dram.chunks))
            dram.set_leased(key, not dram.chunks[key].lease_cnt)
        if step == 2000:
            dram.reset()
            running.clear()
    assert len(+seen) == 4
    for request in running:
        list(request)
    for key in dram.chunks:
        dram.set_leased(key, False)
    dram.policy._evictor.idle = NoLastResort(dram.policy._evictor.idle)
    dram.evict(len(dram.chunks))


class NoLastResort(dict):
    def popitem(self):
        raise AssertionError("the tree has lost track of a cached chunk")


def test_the_best_yield_is_that_of_the_best_time_to_give_up():
    rng = np.random.default_rng(0)
    for rates, age in zip(np.exp(rng.uniform(-20, 1, (200, AGES))), range(200), strict=True):
        later, widths_s = rates[age % AGES :], AGE_WIDTHS_S[age % AGES :]
        returned = -np.expm1(-np.cumsum(later * widths_s))
        held_s = np.cumsum(np.diff(returned, prepend=0) / later)
        assert best_yield(rates, age % AGES) == pytest.approx((returned / held_s).max(), rel=1e-6)


def requests_of(trace):
    """Each request's hashes, arrival, input tokens and output tokens."""
    parent, first_block = trace.tree.parent.tolist(), trace.tree.first_block.tolist()
    lengths = trace.input_tokens.tolist(), trace.output_tokens.tolist()
    for run, *rest in zip(trace.last_run, trace.arrival_s, *lengths, strict=True):
        blocks = []
        while run >= 0:
            blocks[:0] = range(first_block[run], first_block[run + 1])
            run = parent[run]
        yield [block.to_bytes(4) for block in blocks], *rest


def predicted_hits(trace, *tiers):
    costs = MODEL.prefill_flops(np.arange(trace.longest_blocks + 1) * trace.block_tokens)
    return Replayer(trace, costs).run(tiers).ledger.hit_blocks


def served_and_predicted(trace, capacity, hbm_blocks=0, groups=1):
    """Each request's blocks loaded from DRAM: by the plug-in, in the replay, and under LRU."""
    above = [tier("vllm-lru", hbm_blocks)] if hbm_blocks else []
    predicted, lru = (
        predicted_hits(trace, *above, tier(policy, capacity))
        for policy in ("vllm-offload-forecast", "vllm-offload-lru")
    )
    dram, heads = Dram(capacity * groups, DOUBLING_TOKENS, [FULL] * groups), predicted[:-1].sum(0)
    served = [dram.serve(*each, head) for each, head in zip(requests_of(trace), heads, strict=True)]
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


@pytest.mark.parametrize("is_sent_back", [False, True])
def test_the_replay_predicts_the_hits_in_hbm(is_sent_back):
    trace = with_output(generate("chat", requests=1500, seed=3, block_tokens=64), is_sent_back)
    capacity = trace.unique_blocks // 12
    hbm = Hbm(capacity, DOUBLING_TOKENS)
    served = np.array([hbm.serve(*request) for request in requests_of(trace)])
    (predicted,) = predicted_hits(trace, tier("vllm-forecast", capacity))
    if is_sent_back:  # the two then part ways on a few requests, in both directions
        assert np.mean(served != predicted) < 0.05
        assert abs(served.sum() - predicted.sum()) < 0.01 * trace.prompt_blocks.sum()
    else:
        assert_alike(served, predicted)
    assert served.sum() > predicted_hits(trace, tier("vllm-lru", capacity)).sum()


@pytest.mark.parametrize("mark", [1, True, "true"])
def test_a_hint_of_the_last_turn_gains_what_the_replay_predicts(mark):
    trace = generate("chat", requests=1500, seed=3, block_tokens=64)
    capacity, last = trace.unique_blocks // 12, {c: n for n, c in enumerate(trace.conversation)}
    dram, marked = Dram(capacity, DOUBLING_TOKENS), set(last.values())
    served = [
        dram.serve(*request, extra_args={"kvtune_last_turn": mark if n in marked else 0})
        for n, request in enumerate(requests_of(trace))
    ]
    (hinted,), (plain,) = (
        predicted_hits(trace, tier(f"vllm-offload-forecast:hints={hints}", capacity))
        for hints in ("true", "false")
    )
    assert_alike(np.array(served), hinted)
    assert hinted.sum() > 1.05 * plain.sum()


def test_the_replay_forgets_the_keys_that_the_plug_in_forgets(monkeypatch):
    """Prompts that come round too late to be recognised can't be learnt."""
    rng = np.random.default_rng(0)
    prompts = [[n % 120] if n % 2 else [1000 + n, 0] for n in range(2000)]
    times_s = rng.exponential(size=len(prompts)).cumsum().tolist()
    remembering, _, _ = served_and_predicted(
        trace_of(prompts, times_s=times_s, block_tokens=64), 16
    )
    monkeypatch.setattr(plugin_rules, "GENERATION_TOKENS", 64)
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
    monkeypatch.setattr(internals, "version", lambda package: "0.35.0")
    monkeypatch.delenv(DOUBLING_VARIABLE, raising=False)
    plug_in = import_module("kvtune.engines.vllm_plugin").ForecastPolicy
    assert plug_in(cache_capacity=8).cache_capacity == 8
    monkeypatch.setenv(DOUBLING_VARIABLE, value)
    with pytest.raises(InputError, match=f"{DOUBLING_VARIABLE} is '{value}'"):
        plug_in(cache_capacity=8)


@pytest.mark.parametrize("name", ["ForecastPolicy", "ForecastScheduler", "Recorder"])
def test_an_unknown_vllm_is_refused_at_start_up(monkeypatch, name):
    monkeypatch.setitem(sys.modules, "vllm.v1.kv_offload.cpu.policies.base", vllm_stand_in)
    monkeypatch.setattr(internals, "version", lambda package: "0.36.1")
    with pytest.raises(MissingResourceError, match=r"vLLM 0\.35, and this is vLLM 0\.36\.1"):
        getattr(import_module("kvtune.engines.vllm_plugin"), name)(cache_capacity=8)


def test_a_fork_with_other_internals_is_refused():
    queue = type("FreeKVCacheBlockQueue", (), {"remove": None, "popleft": None, "rotate": None})
    with pytest.raises(MissingResourceError, match="FreeKVCacheBlockQueue has rotate, unlike"):
        internals.VLLM.check_stand_in(FreeQueue, queue, ["popleft"])
    with pytest.raises(MissingResourceError, match="has no append_n, unlike"):
        internals.VLLM.check_attributes(queue, ["remove", "append_n"])


def test_it_imports_nothing_but_numpy():
    script = """
import sys, numpy.random
from tests.support import vllm_stand_in
sys.modules["vllm.v1.kv_offload.cpu.policies.base"] = vllm_stand_in
before = set(sys.modules)
from kvtune.engines.vllm_plugin import ForecastPolicy
import kvtune.plugins.vllm.free_queue
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert set(printed.split()) - {"numpy"} == {"kvtune"}


def test_a_cache_that_is_reset_before_it_fills_keeps_its_memory_bounded(monkeypatch):
    monkeypatch.setattr(forecaster, "REMEMBERED_REQUESTS", 50)
    hbm = Hbm(100, math.inf)
    for number in range(200):
        hbm.serve([b"%d" % number], number, vllm_stand_in.BLOCK_TOKENS)
        hbm.cached.clear()
        for block in hbm.queue.get_all_free_blocks():
            block.block_hash = None
        hbm.queue.reset_cached_head()
    assert len(hbm.evictor.tree) <= 50


def test_a_branch_whose_end_vllm_demoted_still_goes_in_its_turn():
    hbm = Hbm(5, math.inf)
    for time_s, word in enumerate(["ab", "cd"]):
        hbm.serve(hashes(word), time_s, 2 * vllm_stand_in.BLOCK_TOKENS)
    hbm.queue.remove(demoted := hbm.cached[key_of(b"b")])
    hbm.queue.insert_before_cached([demoted])
    for block in hbm.queue.popleft_n(3):  # the empty one, "b" and "d"
        hbm.cached.pop(block.block_hash, None)
    assert hbm.queue.popleft_n(1)[0].block_hash == key_of(b"a")
