"""What each engine does with memory and parallelism, from the options to the flags."""

import pytest

from kvtune.commands.hardware import ServerOptions
from kvtune.errors import InputError
from tests.support.traces import trace_of

TRACE = trace_of([[1]], block_tokens=64)
GIB = 2**30
H100_GIB = 81_559 / 1024
QWEN_WEIGHTS_GIB = 2 * 32.762e9 / GIB


def deployed(model, **options):
    return ServerOptions(model=model, **options).fleet().deploy(TRACE)


def pool_gib(**options):
    return deployed("qwen3-32b", **options).deployment.cost.replica.hbm_for_kv_bytes() / GIB


def flags(model, **options):
    deployment, engine, *_ = deployed(model, **options)
    return " ".join(engine.launch(deployment.plan).args)


def test_each_engine_has_its_own_memory_share():
    assert 13 < pool_gib() < 15
    with_lmcache = 0.92 * H100_GIB - 3 - QWEN_WEIGHTS_GIB
    assert pool_gib(engine="lmcache", dram="100GiB") == pytest.approx(with_lmcache, abs=0.01)
    assert pool_gib(gpu_memory_utilization=0.92) == pytest.approx(with_lmcache, abs=0.01)
    # SGLang reserves 512 + 1.5 x 8,192 + 128 + 2 x 256 + 8 x 58 MiB, and keeps a share of 0.830.
    with_sglang = 0.83 * H100_GIB - 0.5 - QWEN_WEIGHTS_GIB
    assert pool_gib(engine="sglang") == pytest.approx(with_sglang, abs=0.01)


@pytest.mark.parametrize(
    ("engine", "gpu", "dcp", "copies"),
    [
        ("vllm", "h200", 1, {"dram": 1}),
        ("vllm", "mi300x", 1, {"dram": 8}),
        ("vllm", "mi300x", 1, {"dram": 1, "ssd": 1}),
        ("vllm", "h200", 1, {"ssd": 8}),
        ("vllm", "h200", 2, {"dram": 4}),
        ("sglang", "h200", 1, {"dram": 8, "ssd": 1}),
        ("lmcache", "h200", 1, {"dram": 1, "ssd": 1}),
    ],
)
def test_copies_of_a_latent_cache(engine, gpu, dcp, copies):
    sizes = dict.fromkeys(copies, f"{70_272 * 64 * 8000}B")
    plan = deployed("deepseek-v3", engine=engine, gpu=gpu, tp=8, dcp=dcp, **sizes).deployment.plan
    assert {tier: 8000 / plan.capacities_blocks[tier] for tier in copies} == copies


def test_attention_ranks_are_replicas_with_their_own_caches():
    deployment = deployed("deepseek-v3", gpu="h200", attention_dp=8, ep=8, replicas=2).deployment
    assert (deployment.replicas, deployment.cost.replica.kv_bytes_per_token) == (16, 70_272)


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        (
            "vllm",
            "--tensor-parallel-size 4 --data-parallel-size 2 --decode-context-parallel-size 2 "
            "--enable-expert-parallel --gpu-memory-utilization 0.9 "
            "--mamba-ssm-cache-dtype float32 --quantization fp8_per_tensor",
        ),
        (
            "sglang",
            "--tp-size 8 --attn-dp-size 2 --ep-size 8 --dcp-size 2 --mem-fraction-static 0.9 "
            "--mamba-ssm-dtype float32 --quantization fp8 --page-size 64",
        ),
    ],
)
def test_flags_apply_what_was_sized(engine, expected):
    sizes = {"tp": 4, "attention_dp": 2, "ep": 8, "dcp": 2, "gpu_memory_utilization": 0.9}
    dtypes = {"weight_dtype": "fp8", "state_dtype": "float32"}
    assert flags("qwen3-next-80b-a3b", engine=engine, **sizes, **dtypes) == expected


def test_bf16_is_named_where_an_engine_might_choose_fp8():
    assert flags("deepseek-v3.2", engine="sglang", hbm="1GiB") == "--kv-cache-dtype bfloat16"


def test_vllm_has_no_partial_expert_parallelism():
    with pytest.raises(InputError, match="Use --ep 8 or 1"):
        deployed("deepseek-v3", gpu="h200", tp=8, ep=4)
