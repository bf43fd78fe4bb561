"""Published checkpoints against vLLM's and transformers' own layers, and against start-up logs.

benchmarks/model_reference.py makes reference.json.
"""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest

from kvtune.engines.vllm.layout import slot_layout
from kvtune.models.catalog import load_model, model_presets
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
PRESET_CHECKPOINTS = {
    "llama-3.3-70b": "Meta-Llama-3.1-70B",
    "llama-3.1-405b": "Meta-Llama-3.1-405B",
    "llama-4-scout": "Llama-4-Scout-17B-16E-Instruct",
    "qwen3-8b": "Qwen3-8B",
    "qwen3-30b-a3b": "Qwen3-30B-A3B",
    "qwen3-235b-a22b": "Qwen3-235B-A22B",
    "qwen3-coder-480b-a35b": "Qwen3-Coder-480B-A35B-Instruct",
    "qwen3.5-27b": "Qwen3.5-27B",
    "qwen3.5-35b-a3b": "Qwen3.5-35B-A3B",
    "qwen3.5-397b-a17b": "Qwen3.5-397B-A17B",
    "deepseek-r1": "DeepSeek-R1",
    "deepseek-v3.2": "DeepSeek-V3.2",
    "deepseek-v4-flash": "DeepSeek-V4-Flash",
    "kimi-k2": "Kimi-K2-Instruct",
    "kimi-k2.5": "Kimi-K2.5",
    "glm-5": "GLM-5",
    "glm-5.2": "GLM-5.2",
    "minimax-m2.5": "MiniMax-M2.5",
    "minimax-m2.7": "MiniMax-M2.7",
    "gpt-oss-20b": "gpt-oss-20b",
    "gemma-4-26b-a4b": "gemma-4-26B-A4B",
    "nemotron-3-nano": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
}
H100 = load_gpu("h100")


@pytest.fixture
def checkpoint(shared):
    return lambda name: load_model(str(shared / "models/checkpoints" / name))


def test_every_checkpoint_has_a_reference(shared):
    assert {path.name for path in (shared / "models/checkpoints").iterdir()} <= set(REFERENCE)


@pytest.mark.parametrize("name", REFERENCE)
def test_parameters_are_those_of_the_real_layers(checkpoint, name):
    """Norms and biases aren't counted. transformers keeps one matrix where Gemma 4's K is its V."""
    model, reference = checkpoint(name), REFERENCE[name]
    assert model.assumptions == ()
    assert model.parameters == pytest.approx(reference["vllm_parameters"], rel=4e-4)
    if count := reference.get("transformers_parameters"):
        assert model.parameters == pytest.approx(count, rel=6e-4)


@pytest.mark.parametrize("name", REFERENCE)
def test_slots_are_those_of_vllms_planner(checkpoint, name):
    model = checkpoint(name)
    kv_dtype = "fp8" if name.startswith("DeepSeek-V4") else "bf16"
    groups = slot_layout(Replica(model, H100, kv_dtype=kv_dtype), 64).groups
    found = " ".join(f"{group.kind}:{group.layers}x{group.block_tokens}" for group in groups)
    assert found == REFERENCE[name]["groups"]
    assert {group.slot_bytes for group in groups} == {REFERENCE[name]["slot_bytes"]}


@pytest.mark.parametrize("preset", model_presets(), ids=lambda model: model.name)
def test_a_preset_equals_its_published_config(checkpoint, preset):
    published = checkpoint(PRESET_CHECKPOINTS.get(preset.name, f"../{preset.name}.json"))
    assert replace(published, name=preset.name) == preset


def test_a_separate_quantization_file_sets_weights_and_kv(checkpoint):
    replica = Replica(checkpoint("Llama-3.1-70B-Instruct-FP8"), H100, 2, memory_share=0.92)
    assert (round(replica.summary().weight_bytes / 1e9, 1), replica.kv_dtype) == (72.7, "fp8")
    tokens = replica.hbm_for_kv_bytes() / replica.kv_bytes_per_token
    assert tokens == pytest.approx(464_000, rel=0.02)


def test_a_declared_kv_type_is_only_the_default(checkpoint):
    model, b200 = checkpoint("Kimi-K2.6-NVFP4"), load_gpu("b200")
    assert Replica(model, b200, 4).kv_bytes_per_token == 140_544
    assert Replica(model, b200, 4, "bf16").kv_bytes_per_token == 281_088


def test_an_ignore_list_stays_at_16_bits(checkpoint):
    assert round(checkpoint("Kimi-K2.5").weight_bytes / 1e9, 1) == 594.2


def test_qwen_3_5_and_minimax(checkpoint):
    assert checkpoint("Qwen3.5-27B").kv_bytes_per_token() == 65_536
    assert checkpoint("MiniMax-M2.7").kv_bytes_per_token() == 253_952


@pytest.mark.parametrize(
    ("name", "quantized"),
    [
        ("DeepSeek-V3.1-NVFP4", 61 * 16_384 * 7168 + 3 * 7168 * (3 * 18_432 + 58 * 257 * 2048)),
        ("GLM-5.2-NVFP4", 75 * 256 * 3 * 6144 * 2048),
        ("Gemma-4-26B-A4B-NVFP4", 30 * 128 * 3 * 2816 * 704),
        ("MiniMax-M2.5-NVFP4", 62 * 256 * 3 * 3072 * 1536),
        ("Qwen3.5-122B-A10B-NVFP4", 48 * 256 * 3 * 3072 * 1024),
    ],
)
def test_which_weights_are_in_nvfp4(checkpoint, name, quantized):
    model = checkpoint(name)
    expected = 2 * (model.parameters - quantized) + quantized * 4.5 / 8
    assert model.weight_bytes == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("name", "dtypes"),
    [
        ("DeepSeek-V4-Flash", {"attention": "fp8", "experts": "mxfp4", "head": "bf16"}),
        ("DeepSeek-V4-Flash-FP8", {"attention": "fp8", "experts": "fp8"}),
        ("DeepSeek-V4-Pro-NVFP4", {"shared_experts": "fp8", "experts": "nvfp4"}),
        ("Kimi-K3", {"attention": "bf16", "shared_experts": "bf16", "experts": "mxfp4"}),
        ("Qwen3.6-27B-NVFP4", {"attention": "fp8", "mlp": "nvfp4", "head": "nvfp4"}),
    ],
)
def test_mixed_precision(checkpoint, name, dtypes):
    found = {(each.part, each.dtype) for each in checkpoint(name).weights() if each.part in dtypes}
    assert found == set(dtypes.items())


def test_pools_are_within_5_percent_of_start_up_logs(shared, checkpoint):
    rows = list(csv.DictReader((shared / "measured/kv_pools.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        replica = Replica(
            checkpoint(row["checkpoint"]),
            load_gpu(row["gpu"]),
            int(row["tp"]),
            row["kv_dtype"],
            row["weight_dtype"],
            memory_share=float(row["gpu_memory_utilization"]),
        )
        gib_per_gpu = replica.hbm_for_kv_bytes() / replica.tp / 2**30
        assert gib_per_gpu == pytest.approx(float(row["kv_gib_per_gpu"]), rel=0.05), row
