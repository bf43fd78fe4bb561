"""The step-time model: by hand, with round constants, and against measured runs."""

import csv
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.links import default_links
from kvtune.models.replica import Replica
from kvtune.records.calibration import CALIBRATION_COMMAND, StepConstants

ROUND = StepConstants(
    layer_s=1e-4,
    expert_choice_s=1e-5,
    sparse_layer_s=0,
    launch_layer_s=1e-3,
    sglang_moe_launch_layer_s=2e-3,
    front_end_s=0.01,
    weight_read_share=1,
    kv_read_share=0.5,
    matmul_share=0.5,
    blackwell_matmul_share=0.25,
    fp8_speedup=2,
    fp4_speedup=4,
    expert_matmul_share=0.4,
    expert_fp8_speedup=1.5,
    expert_fp4_speedup=3,
    expert_half_rate_width=384,
    activation_passes=10,
    dispatch_passes=5,
    link_share=0.5,
    attention_share=0.5,
    attention_fp8_speedup=1.25,
)
LLAMA_WEIGHTS, LLAMA_HEAD = 6_979_321_856, 128_256 * 4096


def cost_of(model, gpu="h100", **replica):
    served = Replica(load_model(model), load_gpu(gpu), **replica)
    return CostModel(served, ROUND, default_links(served.tp))


def test_a_dense_step_by_hand():
    read_s = 2 * (LLAMA_WEIGHTS + LLAMA_HEAD) / (2 * 3.35e12)
    products_s = 2 * LLAMA_WEIGHTS / (2 * 989e12 * 0.5)
    passes_s = 10 * 32 / 2 * 8192 / 3.35e12
    all_reduce_s = 2 * 32 * 8192 / (0.5 * 450e9)
    expected = 32 * 1e-4 + read_s + 1000 * (products_s + passes_s + all_reduce_s)
    assert cost_of("llama-3.1-8b", tp=2).step_s(np.array([1000])) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("gpu", "dtype", "peak", "share"),
    [
        ("h100", "fp8", 989e12, 0.5 * 2),
        ("a100", "fp8", 312e12, 0.5),
        ("h100", "nvfp4", 989e12, 0.5),
        ("b200", "nvfp4", 2250e12, 0.25 * 4),
        ("b200", "int4", 2250e12, 0.25),
    ],
)
def test_only_a_type_that_the_gpu_multiplies_in_is_faster(gpu, dtype, peak, share):
    cost = cost_of("llama-3.1-8b", gpu, weight_dtype=dtype)
    passes_s = 10 * 32 * 8192 / cost.replica.gpu.memory_bytes_per_s
    assert cost.token_s == pytest.approx(2 * LLAMA_WEIGHTS / (peak * share) + passes_s)


def test_experts_are_slower_in_thin_slices():
    """Each of 48 layers picks 8 experts, which are 768 wide: 384 a GPU unless they stay whole."""
    sliced, whole = (cost_of("qwen3-30b-a3b", tp=2, ep=ep) for ep in (1, 2))
    flops = 2 * 48 * 8 * 3 * 2048 * 768
    saved_s = flops / (2 * 989e12 * 0.4) * (2 - 1.5)
    assert sliced.token_s - whole.token_s == pytest.approx(saved_s)
    assert sliced.settings()["step_overhead_s"] == pytest.approx(48 * (1e-4 + 8e-5))


def test_a_stated_utilization_is_all_that_a_token_costs():
    cost = cost_of("llama-3.1-8b", tp=4).overridden(utilization=0.25)
    assert cost.token_s == pytest.approx(2 * LLAMA_WEIGHTS / 989e12)


def test_a_plan_keeps_its_constants_and_what_was_stated():
    cost = cost_of("qwen3-32b", tp=2).overridden(utilization=0.3, front_end_s=0.2)
    assert CostModel.from_settings(cost.replica, cost.settings()) == cost


def test_a_gpu_can_be_described_or_changed():
    mine = load_gpu(
        "mine:memory=96GiB:tflops=500:bandwidth=1.8TB/s:link=64GB/s:architecture=blackwell"
    )
    assert (mine.memory_bytes, mine.flops_per_s, mine.memory_bytes_per_s) == (
        96 << 30,
        5e14,
        1.8e12,
    )
    nvl = load_gpu("h100:memory=94GB")
    assert (nvl.memory_bytes, nvl.flops_per_s) == (94e9, 989e12)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("mine:memory=96GiB", "Or describe it"),
        ("h100:tflops=nan", "tflops can't be"),
        ("h100:memory=4Mtokens", "memory can't be"),
        ("h100:tflops=1:tflops=2", "twice"),
        ("h100:watts=700", "unknown GPU key"),
        ("h100:architecture=volta", "hopper"),
    ],
)
def test_a_bad_description_of_a_gpu(text, words):
    with pytest.raises(InputError, match=words):
        load_gpu(text)


@pytest.mark.parametrize(
    ("model", "gpu", "code", "words"),
    [
        ("llama-3.1-8b", "h200", "time_error", "dense models"),
        ("gpt-oss-120b", "h100", "time_error", "MoE models"),
        ("llama-3.1-8b", "mi355x", "times_unmeasured", "the GPU mi355x"),
        ("nemotron-3-nano", "h100", "times_unmeasured", "Mamba2"),
    ],
)
def test_times_say_how_good_they_are(model, gpu, code, words):
    (notice,) = cost_of(model, gpu).warnings()
    assert notice.code == code
    assert words in notice.message


def lengths_file(path, lengths):
    rows = "".join(f"0,{prompt},{answer}\n" for prompt, answer in lengths)
    path.write_text(f"time_s,input_tokens,output_tokens\n{rows}")
    return path


def test_fitted_constants_in_a_calibration_hold_for_any_model(kvtune, tmp_path):
    """One prompt of 1,000 tokens: launching 32 layers takes longer than the step's 26 ms."""
    calibration = {
        "command": CALIBRATION_COMMAND,
        "device": "h200",
        "measured_on_gpu": True,
        "step_constants": ROUND,
    }
    calibration |= dict.fromkeys(("model", "tp", "kv_dtype"))
    (path := tmp_path / "fit.json").write_bytes(msgspec.json.encode(calibration))
    trace = lengths_file(tmp_path / "t.csv", [(1000, 1)])
    options = "--model llama-3.1-8b --gpu h200 --tp 2 --json --calibration"
    (result,) = kvtune("simulate", trace, options, path).document["results"]
    assert result["ttft_mean_s"] == pytest.approx(0.01 + 32 * 1e-3)
    assert result["tpot_mean_s"] is None


def test_a_fit_to_ones_own_runs_gives_a_file_that_reproduces_them(kvtune, pytestconfig, tmp_path):
    """The runs are made up, and about three times as slow as the shipped constants have them."""
    header = "checkpoint,gpu,tp,engine,weight_dtype,kv_dtype,input_tokens,output_tokens,concurrency"
    rows = [f"{header},step_tokens,ttft_mean_ms,tpot_mean_ms"]
    for tokens, ttft_ms, tpot_ms in [(1000, 110, 21), (4000, 330, 21.5), (8000, 660, 22)]:
        rows.append(f"llama-3.1-8b,h100,1,vllm,,bf16,{tokens},50,1,8192,{ttft_ms},{tpot_ms}")
    (table := tmp_path / "runs.csv").write_text("\n".join(rows))
    script, fitted = pytestconfig.rootpath / "benchmarks/step_times/fit.py", tmp_path / "fit.json"
    subprocess.run([sys.executable, script, table, "--calibration", fitted], check=True)
    trace = lengths_file(tmp_path / "t.csv", [(4000, 50)] * 10)
    options = "--model llama-3.1-8b --concurrency 1 --json --calibration"
    (result,) = kvtune("simulate", trace, options, fitted).document["results"]
    assert (result["ttft_mean_s"], result["tpot_mean_s"]) == pytest.approx((0.33, 0.0215), rel=0.15)


def test_a_client_waits_for_the_front_end_too(kvtune, tmp_path):
    trace = lengths_file(tmp_path / "t.csv", [(100, 2)] * 11)
    options = "--model llama-3.1-8b --concurrency 1 --front-end-time 5s --json"
    (result,) = kvtune("simulate", trace, options).document["results"]
    assert (result["duration_s"], result["ttft_mean_s"]) == pytest.approx((50, 5), rel=0.01)


def test_the_shipped_constants_meet_measured_runs(kvtune, shared, tmp_path):
    """Every 20th run, through the command line. These runs were in the fit."""
    with (shared / "measured/serving_runs.csv").open() as file:
        runs = [run for run in csv.DictReader(file) if run["protocol"] == "inferencex"][::20]
    rng, errors = np.random.default_rng(1), []
    for run in runs:
        most = np.array([run["input_tokens"], run["output_tokens"]], int)
        lengths = rng.integers(0.8 * most, most + 1, (10 * int(run["concurrency"]), 2))
        flags = ("gpu", "tp", "ep", "engine", "weight_dtype", "kv_dtype", "concurrency")
        options = " ".join(f"--{flag.replace('_', '-')} {run[flag]}" for flag in flags)
        options += f" --max-num-batched-tokens {run['step_tokens']} --gpu-memory-utilization 0.95"
        model = shared / "models/checkpoints" / run["checkpoint"]
        trace = lengths_file(tmp_path / "t.csv", lengths)
        done = kvtune("simulate", trace, options, "--json --model", model)
        assert done.code == 0, done.err
        (result,) = done.document["results"]
        errors.append(
            [
                1000 * result[f"{k}_mean_s"] / float(run[f"{k}_mean_ms"]) - 1
                for k in ("tpot", "ttft")
            ]
        )
    tpot, ttft = np.median(np.abs(errors), axis=0)
    assert tpot < 0.10
    assert ttft < 0.25
