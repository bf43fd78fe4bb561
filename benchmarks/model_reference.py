"""Count what vLLM and transformers make of checkpoints, for tests/models/reference.json.

Run it with a Python that has vLLM, on folders that hold a config.json. No weights are needed:

    VLLM_TARGET_DEVICE=cpu python benchmarks/model_reference.py OUT.json CHECKPOINT...

Each language model is built unquantized on the meta device, and vLLM's layers are handed to its
KV cache planner. What a library can't build on a CPU is left out, with the reason on stderr.
"""

import json
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch
import transformers
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    destroy_model_parallel,
    ensure_model_parallel_initialized,
    init_distributed_environment,
)
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.layers.fused_moe import config as moe_config
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as unquantized_moe
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.platforms import current_platform
from vllm.platforms.interface import Platform
from vllm.v1.attention.backends.mla import flashmla_sparse
from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backends
from vllm.v1.attention.backends.triton_attn import TritonAttentionBackend
from vllm.v1.core.kv_cache_planning import get_kv_cache_groups

PAGE_TOKENS = 64
# Types that would need their own code, or a processor's files, and those with the same layers.
MODEL_TYPES = {
    "deepseek_ref": "deepseek_v4",
    "mimo": "qwen2",
    "minimax_m3": "minimax_m3_vl_text",
    "nemotron-nas": "llama",
    "step3p7": "step3p5",
}
KINDS = {
    "FullAttentionManager": "full",
    "SlidingWindowManager": "windowed",
    "ChunkedLocalAttentionManager": "chunked",
    "MambaManager": "recurrent",
}


def allow_building_without_kernels() -> None:
    """No layer runs here, so the CPU platform's limits and the image libraries don't matter."""
    type(current_platform).check_and_update_config = classmethod(lambda *_: None)
    registry._run_in_subprocess = lambda function: function()
    for part in ("", ".transforms", ".transforms.functional", ".transforms.v2"):
        sys.modules.setdefault(f"torchvision{part}", MagicMock(__spec__=MagicMock()))
    sys.modules["vllm.model_executor.kernels.linear.cute_dsl.gemm_rs_ar"] = MagicMock()
    torch.cuda.Event = torch.cuda.Stream = MagicMock
    flashmla_sparse.num_compute_units = torch.accelerator.current_device_index = lambda *_: 1
    flashmla_sparse.current_workspace_manager = MagicMock()
    unquantized_moe.select_unquantized_moe_backend = lambda *_, **__: (MagicMock(), MagicMock())
    on_cpu = current_platform.get_attn_backend_cls

    def backend(*args: Any, **keys: Any) -> Any:
        is_sparse = keys["attn_selector_config"].use_sparse
        return Backends.FLASHMLA_SPARSE.get_path() if is_sparse else on_cpu(*args, **keys)

    type(current_platform).get_attn_backend_cls = staticmethod(backend)


def unquantized(folder: Path) -> dict[str, Any]:
    keys: dict[str, Any] = json.loads((folder / "config.json").read_text())
    for section in (keys, keys.get("text_config", {})):
        section.pop("quantization_config", None)
        section.pop("auto_map", None)
    keys["model_type"] = MODEL_TYPES.get(keys["model_type"], keys["model_type"])
    if keys["model_type"] == "step3p5":  # under the names that vLLM reads
        dense, layers = keys["first_k_dense_replace"], keys["num_hidden_layers"]
        keys["moe_layers_enum"] = ",".join(map(str, range(dense, layers)))
        keys["moe_num_experts"], keys["moe_top_k"] = (
            keys["num_experts"],
            keys["num_experts_per_tok"],
        )
        keys["num_attention_groups"] = keys["num_key_value_heads"]
        keys["architectures"], keys["need_fp32_gate"] = ["Step3p5ForCausalLM"], False
    if "block_configs" in keys:
        keys["intermediate_size"] = keys["hidden_size"]  # unused, but checked
    return keys


def by_transformers(scratch: Path) -> dict[str, Any]:
    outer = transformers.AutoConfig.from_pretrained(scratch)
    config = outer.get_text_config()
    with torch.device("meta"):
        body = transformers.AutoModel.from_config(config)
    head = (
        0
        if getattr(outer, "tie_word_embeddings", False)
        else config.vocab_size * config.hidden_size
    )
    return {"transformers_parameters": head + sum(p.numel() for p in body.parameters())}


def by_vllm(scratch: Path) -> dict[str, Any]:
    is_packed = "compress_ratios" in (scratch / "config.json").read_text()
    config = EngineArgs(
        model=str(scratch),
        skip_tokenizer_init=True,
        dtype="bfloat16",
        max_model_len=16384,
        enforce_eager=True,
        language_model_only=True,
        block_size=256 if is_packed else PAGE_TOKENS,
    ).create_engine_config()
    config.cache_config.kv_cache_layout = "BLHNC" if is_packed else "LBNHC"
    config.scheduler_config.disable_hybrid_kv_cache_manager = False
    text = config.model_config.hf_text_config
    if hasattr(text, "block_configs"):  # as the checkpoint's own config class does
        blocks = json.dumps(text.block_configs)
        text.block_configs = json.loads(blocks, object_hook=lambda keys: SimpleNamespace(**keys))
    with set_current_vllm_config(config):
        if not torch.distributed.is_initialized():
            init_distributed_environment(1, 0, f"file://{scratch}/store", 0, "gloo")
        destroy_model_parallel()
        ensure_model_parallel_initialized(1, 1)
        torch.set_default_dtype(torch.bfloat16)
        # vLLM refuses Nemotron's ungated experts on any platform but a GPU's.
        with torch.device("meta"), patch.object(moe_config, "current_platform"):
            model = initialize_model(config)
        if config.model_config.is_hybrid:
            Platform._align_hybrid_block_size(config, TritonAttentionBackend)
        layers = {
            name: cache
            for name, layer in config.compilation_config.static_forward_context.items()
            if hasattr(layer, "get_kv_cache_config")
            and not getattr(layer, "kv_sharing_target_layer_name", None)
            and (cache := layer.get_kv_cache_config(config))
        }
        groups = get_kv_cache_groups(config, layers)
    return {
        "vllm_parameters": sum(p.numel() for p in model.parameters()),
        "groups": " ".join(
            f"{KINDS[g.manager_cls.__name__]}:{len(g.layer_names)}x{g.block_size}" for g in groups
        ),
        "slot_bytes": max(group.page_size_bytes for group in groups),
    }


def measure(folder: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    scratch = Path(tempfile.mkdtemp())
    (scratch / "config.json").write_text(json.dumps(unquantized(folder)))
    for library in (by_transformers, by_vllm):
        try:
            found |= library(scratch)
        except Exception as error:
            print(
                f"{folder.name} {library.__name__}: {error!r:.300}",
                file=sys.stderr,
            )
    return found


if __name__ == "__main__":
    allow_building_without_kernels()
    out, *folders = map(Path, sys.argv[1:])
    results = json.loads(out.read_text()) if out.exists() else {}
    for folder in folders:
        results[folder.name] = measure(folder)
        rows = (f"{json.dumps(name)}: {json.dumps(results[name])}" for name in sorted(results))
        out.write_text("{\n" + ",\n".join(rows) + "\n}\n")
