from dataclasses import replace

import pytest

from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.gpus import gpu_presets, load_gpu
from kvtune.models.replica import Replica
from kvtune.records.common import ModelSummary


def replica(model, gpu="h100", **options):
    return Replica(load_model(model), load_gpu(gpu), **options)


def test_gpus():
    assert {"a100", "h100", "h200", "b200", "l40s", "mi300x", "gb200", "b300", "mi355x"} == {
        gpu.name for gpu in gpu_presets()
    }
    assert load_gpu("H200").flops_per_s == 989e12
    with pytest.raises(InputError, match=r"unknown GPU 'h1000'.*mi300x"):
        load_gpu("h1000")


def test_hbm_is_what_weights_and_working_memory_leave():
    weights = 2 * (6_979_321_856 + 2 * 128_256 * 4096)
    expected = 2 * (0.92 * 81_559 * 2**20 - 4.5 * 2**30) - weights
    llama = replica("llama-3.1-8b", tp=2, memory_share=0.92)
    assert llama.hbm_for_kv_bytes() == pytest.approx(expected, abs=2)


def test_hbm_is_near_the_figure_that_llm_d_published():
    qwen = replica("qwen3-32b", tp=2, memory_share=0.92)
    assert qwen.hbm_for_kv_bytes() / qwen.kv_bytes_per_token == pytest.approx(307_328, rel=0.05)


@pytest.mark.parametrize(
    ("model", "gpu", "tp"),
    [
        ("llama-3.1-70b", "h100", 2),
        ("llama-3.1-70b", "l40s", 4),
        ("deepseek-v3", "h200", 8),
        ("deepseek-v3", "h100", 16),
    ],
)
def test_a_model_that_does_not_fit_names_the_tp_that_would(model, gpu, tp):
    with pytest.raises(InputError, match=f"Use --tp {tp},"):
        replica(model, gpu).hbm_for_kv_bytes()
    assert replica(model, gpu, tp=tp).hbm_for_kv_bytes() > 0


def test_a_model_that_never_fits():
    small_gpu = replace(load_gpu("h100"), memory_bytes=2**32)
    with pytest.raises(InputError, match="No --tp fits"):
        Replica(load_model("llama-3.1-8b"), small_gpu).hbm_for_kv_bytes()


@pytest.mark.parametrize("tp", [0, -1, 3, 64])
def test_tp_must_split_the_heads(tp):
    with pytest.raises(InputError, match=r"Choose from: 1, 2, 4, 8, 16, 32\."):
        replica("llama-3.1-8b", tp=tp)


def test_an_unknown_dtype_lists_the_valid_ones():
    with pytest.raises(InputError, match="bf16, fp8, int8, int4"):
        replica("llama-3.1-8b", kv_dtype="fp4")


@pytest.mark.parametrize(
    ("model", "options", "codes"),
    [
        ("qwen3-coder-30b-a3b", {"tp": 4}, []),
        ("qwen3-coder-30b-a3b", {"tp": 8}, ["kv_replicated"]),
        ("deepseek-v3", {"tp": 2}, ["latent_attention", "kv_replicated"]),
        ("llama-3.1-8b", {"kv_dtype": "int4"}, ["kv_scales_not_counted"]),
    ],
)
def test_warnings(model, options, codes):
    assert [notice.code for notice in replica(model, **options).warnings()] == codes


def test_what_reports_show():
    llama = replica("llama-3.1-8b", kv_dtype="fp8")
    assert llama.summary() == ModelSummary("llama-3.1-8b", 65_536, 16_059_990_016)
    assert llama.settings().items() >= {"gpu": "h100", "tp": 1, "kv_dtype": "fp8"}.items()
    message = llama.hbm_estimate_notice().message
    assert "60.2 GiB: 100% of 1 x 79.6 GiB, less 15 GiB of weights" in message
    assert "--hbm" in message


def test_context_parallelism_divides_the_copies():
    assert replica("deepseek-v3", tp=8, dcp=8).kv_bytes_per_token == 70_272
    assert replica("deepseek-v3", tp=8, dcp=2).kv_bytes_per_token == 4 * 70_272
    assert replica("qwen3-coder-30b-a3b", tp=8, dcp=2).kv_bytes_per_token == 98_304


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("llama-3.1-70b", {"tp": 8, "dcp": 2}, r"has 1\. Choose from: 1\."),
        ("gpt-oss-120b", {"tp": 16, "dcp": 2}, "windowed"),
        ("llama-3.1-8b", {"attention_dp": 2}, "no experts"),
        ("deepseek-v3", {"tp": 8, "ep": 3}, "must divide the 8 GPUs"),
        ("deepseek-v4-flash", {"kv_dtype": "bf16"}, "only in fp8"),
        ("llama-3.1-8b", {"weight_dtype": "fp5"}, "unknown weight dtype"),
        ("qwen3-next-80b-a3b", {"state_dtype": "fp8"}, "auto, float32"),
    ],
)
def test_impossible_servers_are_refused(model, options, cause):
    with pytest.raises(InputError, match=cause):
        replica(model, **options)


def test_an_attention_rank_holds_its_share_of_the_experts_and_all_else():
    rank = replica("qwen3-coder-30b-a3b", attention_dp=4, ep=4)
    experts = 48 * 128 * 3 * 2048 * 768
    others = 48 * 2048 * (2 * 4096 + 2 * 512 + 128) + 2 * 151_936 * 2048
    assert rank.weight_bytes == 2 * (experts // 4 + others)


def test_the_gpu_decides_the_format_of_a_sparse_latent():
    assert replica("deepseek-v3.2", "h200", kv_dtype="fp8").kv_bytes_per_token == 61 * (656 + 132)
    assert replica("deepseek-v3.2", "b200", kv_dtype="fp8").kv_bytes_per_token == 61 * (576 + 132)


def test_a_weight_dtype_overrides_only_another():
    embeddings = 2 * 2 * 128_256 * 4096
    assert replica("llama-3.1-8b", weight_dtype="fp8").weight_bytes == 6_979_321_856 + embeddings
    assert replica("gpt-oss-120b", weight_dtype="mxfp4").model == load_model("gpt-oss-120b")
