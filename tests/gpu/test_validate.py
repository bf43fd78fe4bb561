import json
import os
import random

import numpy as np
import pytest
import torch

from kvtune.gpu import clocks, lower_tiers, memory, rig
from kvtune.gpu.recording import Moves, SideKind, Sides
from kvtune.gpu.resume import ResumeDirectory
from kvtune.gpu.server import Server
from kvtune.gpu.verdict import gain_interval, verdict_of
from kvtune.gpu.window import choose_window
from kvtune.records.validation import Gain
from kvtune.traces.store import write_store
from kvtune.traces.synth.generate import generate
from tests.support.traces import branching_prompts, trace_of

SIZES = "--hbm 100blocks --dram 200blocks --ssd 500blocks --ssd-bandwidth 30GB/s"


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("validate") / "chat.parquet"
    write_store(generate("chat", requests=400, block_tokens=256, requests_per_s=0.5), path)
    return path


@pytest.fixture
def validate(kvtune, trace, tmp_path):
    """Recommend, set the plan's tiers to `tiers` (policy and placement each), and validate."""

    def run(
        tiers=(), *, recommend=f"--model llama-3.1-8b {SIZES}", options="--device cpu", engine="any"
    ):
        plan = kvtune("recommend", trace, recommend, f"--engine {engine} --json").document
        for tier, (policy, placement) in zip(plan["tiers"], tiers, strict=False):
            tier.update(policy=policy, placement=placement)
        path = tmp_path / "plan.json"
        path.write_text(json.dumps(plan))
        more = ("--requests 24 --json --ssd-folder", tmp_path, options)
        return kvtune("validate", trace, "--plan", path, *more)

    return run


@pytest.mark.parametrize(
    ("tiers", "recommend"),
    [
        ([("lru", None), ("lru", "exclusive"), ("lru", "exclusive")], "--model llama-3.1-8b"),
        ([("arc", None), ("s3fifo", "write-through"), ("lfu", "exclusive")], "--model gemma-3-27b"),
        (
            [("fifo", None), ("lfu", "exclusive"), ("s3fifo", "write-through")],
            "--model gpt-oss-120b --tp 2 --kv-dtype fp8 --hit-rule any",
        ),
    ],
)
def test_the_pool_hits_what_the_simulator_does_in_every_tier(validate, tiers, recommend):
    report = validate(tiers, recommend=f"{recommend} {SIZES}").document
    assert report["failed_checks"] == []
    assert report["max_attention_error"] < 1e-5
    for arm in report["arms"]:
        assert arm["measured_time_s"] == pytest.approx(arm["predicted_time_s"])
        for tier in arm["tiers"]:
            assert tier["measured_hit_tokens"] == tier["simulated_hit_tokens"] > 0
    assert "times_are_counted" in [warning["code"] for warning in report["warnings"]]


@pytest.fixture
def fine_trace(tmp_path):
    """Blocks finer than any engine's chunk. Two prompts in three end on a block's edge."""
    rng, path = random.Random(0), tmp_path / "fine.parquet"
    prompts = [
        [4 * block + i for block in prompt for i in range(3)]
        for prompt in branching_prompts(3, 200)
    ]
    extra_tokens = [rng.choice([0, 0, 5]) if prompt else 5 for prompt in prompts]
    write_store(trace_of(prompts, block_tokens=32, extra_tokens=extra_tokens), path)
    return path


def validate_by_hand(kvtune, trace, tiers, sizes, rule="prefix", is_default=False):
    recommend = f"--model llama-3.1-8b --engine any --hit-rule {rule} {sizes} --json"
    plan, path = kvtune("recommend", trace, recommend).document, trace.with_name("plan.json")
    advice = {"granularity": None, "reasons": []}
    plan["tiers"] = [tier | advice for tier in plan["default"]["tiers"]]
    for tier, (policy, placement) in zip(plan["tiers"], tiers, strict=True):
        tier.update(policy=policy, placement=placement)
    if is_default:
        plan["default"]["tiers"], plan["alternatives"] = plan["tiers"], []
    path.write_text(json.dumps(plan))
    options = "--device cpu --requests 60 --json --ssd-folder"
    run = kvtune("validate", trace, "--plan", path, options, trace.parent)
    assert run.code in (0, 1), run.err
    return run.document


@pytest.mark.parametrize(
    ("hbm", "dram", "placement", "ssd", "rule"),
    [
        ("vllm-lru", "vllm-offload-lru", "write-through", "lru", "prefix"),
        ("vllm-lru", "vllm-offload-arc", "write-through", "lru", "any"),
        ("vllm-lru", "lmcache-lru", "write-through", "lmcache-lru", "prefix"),
        ("sglang-lfu", "sglang-lfu:write=selective", "write-through", "sglang-file", "prefix"),
        ("sglang-lru", "sglang-lru", "exclusive", "sglang-file", "prefix"),
    ],
)
def test_the_pool_follows_the_engines_rules(kvtune, fine_trace, hbm, dram, placement, ssd, rule):
    tiers = [(hbm, None), (dram, placement), (ssd, "write-through")]
    sizes = "--hbm 60blocks --dram 200blocks --ssd 2000blocks --ssd-bandwidth 30GB/s"
    report = validate_by_hand(kvtune, fine_trace, tiers, sizes, rule)
    assert report["failed_checks"] == []
    arm = report["arms"][0]
    assert arm["measured_time_s"] == pytest.approx(arm["predicted_time_s"])
    for tier in arm["tiers"]:
        assert tier["measured_hit_tokens"] == tier["simulated_hit_tokens"] > 0


@pytest.mark.parametrize("policy", ["vllm-lru", "sglang-lru"])
def test_the_fallback_rival_has_the_engines_rules(kvtune, fine_trace, policy):
    report = validate_by_hand(
        kvtune, fine_trace, [(policy, None)], "--hbm 1Gtokens", is_default=True
    )
    plan, rival = report["arms"]
    assert rival["tiers"][0]["policy"] == "fifo"
    assert rival["measured_hit_tokens"] == plan["measured_hit_tokens"] > 0
    assert report["failed_checks"] == []


def test_prompts_larger_than_hbm_pass_through(validate):
    sizes = "--hbm 3blocks --dram 9blocks --ssd 400blocks --ssd-bandwidth 30GB/s"
    tiers = [("lru", None), ("lru", "exclusive"), ("lru", "exclusive")]
    report = validate(tiers, recommend=f"--model llama-3.1-8b {sizes}").document
    assert report["failed_checks"] == []
    assert report["arms"][0]["tiers"][2]["measured_hit_tokens"] > 0


@pytest.mark.parametrize("engine", ["vllm", "sglang", "lmcache"])
def test_an_engines_recommendation_passes_the_checks(validate, engine):
    report = validate(engine=engine).document
    assert report["failed_checks"] == []
    assert report["arms"][0]["tiers"][0]["policy"].startswith(("vllm-", "sglang-"))


BETTER = [("lru", None), ("lru", "exclusive"), ("lru", "exclusive")]


def test_counted_work_confirms_nothing_and_says_what_it_checked(validate, kvtune, trace, tmp_path):
    run = validate(BETTER)
    assert run.document["gain"]["low_ratio"] > 0
    assert (run.code, run.document["verdict"]) == (0, "inconclusive")
    options = ("--device cpu --requests 5 --ssd-folder", tmp_path, "--plan", tmp_path / "plan.json")
    screen = kvtune("validate", trace, *options).out
    assert "The pool's hits equal the simulator's" in screen
    assert len(screen.splitlines()) <= 24


def test_a_better_plan_is_confirmed_by_a_clock(validate, monkeypatch):
    monkeypatch.setattr(clocks, "wall_clock", clocks.work_clock)
    run = validate(BETTER, options="--device cpu --clock time --repeats 2")
    assert (run.code, run.document["verdict"]) == (0, "confirmed")


def test_an_ssds_latency_is_not_scaled(validate, monkeypatch):
    """Reads take 1 ms, and a second for each 10 GB. A token has 131,072 bytes of KV."""
    read_bytes, loads, preadv, load = [], [], os.preadv, Server._load

    def clock(work):
        read_bytes.clear()
        work.run()
        return (1e-3 + sum(read_bytes) / 10e9 if read_bytes else 1e-9) * work.scale

    monkeypatch.setattr(os, "preadv", lambda *a: read_bytes.append(n := preadv(*a)) or n)
    monkeypatch.setattr(clocks, "wall_clock", clock)
    monkeypatch.setattr(Server, "_load", lambda *a: loads.append(found := load(*a)) or found)
    monkeypatch.setattr(lower_tiers.mmap, "PAGESIZE", 8192)  # rows larger than the least read
    validate(BETTER, options="--device cpu --clock time --repeats 2")
    from_ssd = [each for each in loads if each.tier == "ssd"]
    assert from_ssd
    for each in from_ssd:
        assert each.time_s == pytest.approx(1e-3 + each.tokens * 131_072 / 10e9)


def test_a_worse_policy_is_refuted(validate):
    run = validate([("lfu", None), ("lfu", "write-through"), ("lfu", "write-through")])
    assert (run.code, run.document["verdict"], run.document["failed_checks"]) == (1, "refuted", [])


def test_a_default_plan_meets_the_runner_up(validate):
    run = validate(recommend="--model llama-3.1-8b --hbm 1Gtokens")
    assert [arm["name"] for arm in run.document["arms"]] == ["plan", "runner-up"]
    assert run.code == 0


def spoil_first_hit(monkeypatch, spoil):
    look_up = memory.Memory.look_up

    def spoiling_look_up(self, prompt, *rest):
        source = look_up(self, prompt, *rest)
        for block in prompt[source == 0][:1]:
            spoil(self.pool.pages, self.pool.page_of[block], self.pool.page_of[prompt[source == 0]])
        return source

    monkeypatch.setattr(memory.Memory, "look_up", spoiling_look_up)


def test_a_stale_page_fails_validation(validate, monkeypatch):
    spoil_first_hit(
        monkeypatch, lambda pages, page, hit: pages.rows[page].copy_(pages.rows[hit[-1]])
    )
    run = validate()
    assert (run.code, run.document["verdict"]) == (1, "refuted")
    assert run.document["arms"][0]["stale_pages"] > 0


def test_wrong_contents_under_the_right_tag_fail_validation(validate, monkeypatch):
    spoil_first_hit(monkeypatch, lambda pages, page, hit: pages.kv[page].zero_())
    run = validate()
    assert (run.code, run.document["arms"][0]["stale_pages"]) == (1, 0)
    assert "dense reference" in run.document["failed_checks"][0]


def test_a_pool_that_loses_a_block_disagrees_with_the_simulator(validate, monkeypatch):
    monkeypatch.setattr(memory.LowerTier, "holds", lambda self, blocks: blocks < 0)
    assert any("hits differ" in check for check in validate().document["failed_checks"])


def test_counted_work_calibrates_to_the_rates_that_priced_it(validate, kvtune, trace, tmp_path):
    path = tmp_path / "calibration.json"
    recommend = f"--model llama-3.1-8b {SIZES}"
    validate(
        recommend=f"{recommend} --utilization 0.25",
        options=f"--device cpu --write-calibration {path}",
    )
    settings = kvtune("recommend", trace, recommend, "--json --calibration", path).document[
        "settings"
    ]
    assert settings["weight_flops_per_s"] == pytest.approx(0.25 * 989e12)
    assert settings["attention_flops_per_s"] == pytest.approx(0.25 * 989e12)


def test_wall_time_is_repeated_and_labelled(validate):
    report = validate(options="--device cpu --clock time --repeats 2 --requests 5").document
    assert [len(arm["repeat_times_s"]) for arm in report["arms"]] == [2, 2]
    assert "times_are_cpu" in [warning["code"] for warning in report["warnings"]]


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_no_gpu_is_exit_3(validate):
    run = validate(options="--device cuda")
    assert run.code == 3
    assert "--device cpu" in run.err


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_checks_hold_on_a_gpu(validate):
    report = validate(options="--device cuda").document
    assert report["failed_checks"] == []
    assert report["max_attention_error"] < 1e-2


def test_no_torch_is_exit_3(validate, monkeypatch):
    monkeypatch.setattr("kvtune.commands.extras.find_spec", lambda name: None)
    run = validate()
    assert run.code == 3
    assert "[gpu]" in run.err


def test_a_pool_that_does_not_fit_is_refused_before_it_is_allocated(validate, monkeypatch):
    monkeypatch.setattr(rig, "available_host_bytes", lambda: 1000)
    monkeypatch.setattr(rig, "PagePool", None)
    run = validate()
    assert run.code == 3
    assert "host memory" in run.err


def notices(report):
    return {warning["code"]: warning["message"] for warning in report["warnings"]}


@pytest.mark.parametrize(
    ("model", "priced"),
    [
        ("deepseek-v3 --tp 8", "15% of attention"),  # 4 heads of 576 + 512 for 16 of 192 + 128
        ("gpt-oss-120b", "windows and states"),
        ("gemma-3-27b", "windows and states"),
        ("llama-4-scout", None),
        ("qwen3-next-80b-a3b", "36 recurrent layers"),
        ("nemotron-3-nano", "23 recurrent layers"),
        ("gemma-4-26b-a4b", "5 attention layers of another shape"),
        ("deepseek-v3.2", "61 indexers"),
        ("glm-5", "78 indexers"),
        ("deepseek-v4-flash", "21 indexers, the compressed caches of 41 layers"),
    ],
)
def test_every_family_passes_the_checks(validate, model, priced):
    recommend = f"--model {model} --hbm 200blocks --dram 1500blocks --ignore-load"
    report = validate(recommend=recommend, engine="vllm").document
    assert report["failed_checks"] == []
    assert report["max_attention_error"] < 1e-5
    for arm in report["arms"]:
        assert arm["measured_hit_tokens"] == arm["simulated_hit_tokens"] > 0
        assert arm["measured_time_s"] == pytest.approx(arm["predicted_time_s"])
        assert priced or arm["priced_time_s"] == 0
    message = notices(report).get("work_is_priced")
    assert priced in message if priced else message is None


@pytest.mark.parametrize("model", ["gpt-oss-120b", "qwen3-next-80b-a3b"])
def test_sglangs_separate_pools_pass_the_checks(validate, model):
    recommend = f"--model {model} --hbm 400blocks --ignore-load"
    report = validate(recommend=recommend, engine="sglang").document
    assert report["failed_checks"] == []
    for arm in report["arms"]:
        assert arm["measured_hit_tokens"] == arm["simulated_hit_tokens"] > 0
        assert arm["measured_time_s"] == pytest.approx(arm["predicted_time_s"])


def test_arms_may_differ_in_their_pages(validate, monkeypatch):
    page_tokens = []
    monkeypatch.setattr(
        "kvtune.gpu.validate.Rig",
        lambda shapes, *rest: page_tokens.extend(shapes) or rig.Rig(shapes, *rest),
    )
    recommend = "--model qwen3-next-80b-a3b --ignore-load --hbm 400blocks"
    report = validate([("vllm-lru:match_unit=192", None)], recommend=recommend, engine="vllm")
    assert report.document["failed_checks"] == []
    assert len(set(page_tokens)) == 2
    for arm in report.document["arms"]:
        assert arm["measured_hit_tokens"] == arm["simulated_hit_tokens"] > 0


def test_a_window_that_was_dropped_fails_validation(validate, monkeypatch):
    first_page = ResumeDirectory.first_window_page
    monkeypatch.setattr(ResumeDirectory, "first_window_page", lambda *a: first_page(*a) + 1)
    report = validate(
        recommend="--model gpt-oss-120b --ignore-load --hbm 200blocks", engine="vllm"
    ).document
    assert "dense reference" in report["failed_checks"][0]


def test_a_window_that_nothing_computed_is_no_resume_point():
    prompt, nothing = np.arange(8), np.arange(0)
    sides = Sides([SideKind(2, False, 1.0)], 16, 1, [[np.array([1, 2])]])
    points = ResumeDirectory(sides, 8)
    points.apply([[Moves(np.array([4, 5]), nothing)]], computed=prompt[5:])
    assert points.resume(prompt, 8, 200).pages == 3
    points.apply([[Moves(np.array([4]), nothing)]], computed=prompt[3:])
    assert [points.resume(prompt, cached, 200).pages for cached in (8, 5, 2)] == [6, 3, 0]


def test_a_calibration_learns_nothing_from_priced_work(validate, monkeypatch, tmp_path):
    """What runs takes twice its price. Were priced work mixed in, the rates wouldn't halve."""
    monkeypatch.setattr(clocks, "work_clock", lambda work: work.run() or 2 * work.priced_s)
    path = tmp_path / "calibration.json"
    recommend = "--model qwen3-next-80b-a3b --ignore-load --hbm 400blocks --utilization 0.5"
    validate(recommend=recommend, options=f"--device cpu --write-calibration {path}", engine="vllm")
    found = json.loads(path.read_text())
    assert found["weight_flops_per_s"] == pytest.approx(0.25 * 989e12)
    assert found["attention_flops_per_s"] == pytest.approx(0.25 * 989e12)
    assert found["request_overhead_s"] is None
    assert "36 recurrent layers" in notices(found)["calibration_partial"]


def test_a_plan_for_another_trace_is_refused(validate, kvtune, letters, tmp_path):
    validate(options="--device cpu --requests 1")
    run = kvtune("validate", letters("AB"), "--device cpu --plan", tmp_path / "plan.json")
    assert run.code == 2
    assert "another trace" in run.err


def test_the_interval_is_students():
    """Gains of 0.1, 0.2 and 0.3 have a deviation of 0.1, and 4.303 x 0.1 / sqrt(3) is 0.2484."""
    interval = gain_interval([9, 8, 7], [10, 10, 10])
    assert interval == pytest.approx((0.2, -0.0484, 0.4484), abs=1e-4)
    assert verdict_of(Gain(0.2, 0.2, *interval), claimed_ratio=0) == "inconclusive"
    assert verdict_of(Gain(0.2, 0.2, *interval), claimed_ratio=-0.05) == "confirmed"


def test_a_loss_that_the_simulator_foresaw_for_the_window_refutes_nothing():
    assert verdict_of(Gain(0.2, -0.1, -0.1, -0.11, -0.09), claimed_ratio=0) == "inconclusive"
    assert verdict_of(Gain(0.2, 0.2, -0.1, -0.11, -0.09), claimed_ratio=0) == "refuted"


def test_the_default_window_is_typical_and_past_the_warm_up():
    other_s = np.full(10, 4.0)
    plan_s = np.array([3, 3, 4, 4, 3, 3, 2, 2, 4, 2.0])
    assert choose_window(plan_s, other_s, 2, None) == range(4, 6)
    assert choose_window(plan_s, other_s, 5, 0.8) == range(8, 10)


def test_generated_tokens_are_left_out_and_the_report_says_so(validate):
    fleet = f"--model llama-3.1-8b {SIZES}"
    plain, generated = (
        validate([("lru", None)], recommend=fleet + more, engine="vllm").document
        for more in ("", " --count-generated")
    )
    assert "output_left_out" in [notice["code"] for notice in generated["warnings"]]
    assert generated["failed_checks"] == []
    assert generated["trace"]["block_accesses"] == plain["trace"]["block_accesses"]
