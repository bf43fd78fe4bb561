"""The KV layers of the model that config.json describes under `stub_layers`."""

import math

import torch
from vllm.v1.core.single_type_kv_cache_manager import (
    FullAttentionManager,
    MambaManager,
    SlidingWindowManager,
)
from vllm.v1.kv_cache_interface import AttentionSpec, MambaSpec


def layer_configs(vllm_config):
    """A layer is `{}`, `{"window": tokens}` or `{"state_bytes": bytes for all ranks}`."""
    cache, model = vllm_config.cache_config, vllm_config.model_config
    layers, ranks = model.hf_config.stub_layers, vllm_config.parallel_config.tensor_parallel_size
    shape = {
        "num_kv_heads": model.get_num_kv_heads(vllm_config.parallel_config),
        "head_size": model.get_head_size(),
        "dtype": torch.uint8 if cache.cache_dtype == "fp8" else torch.bfloat16,
    }
    if state_bytes := max(layer.get("state_bytes", 0) for layer in layers) // ranks:
        # A real platform does this when it loads the model: a page must hold a state.
        page_bytes = AttentionSpec(block_size=cache.block_size, **shape).page_size_bytes
        cache.block_size *= math.ceil(state_bytes / page_bytes)
        cache.mamba_block_size = cache.block_size
    attention = AttentionSpec(block_size=cache.block_size, **shape)

    def config_of(layer):
        if "window" in layer:
            return SlidingWindowManager.layer_config(attention, sliding_window=layer["window"])
        if "state_bytes" not in layer:
            return FullAttentionManager.layer_config(attention)
        state = MambaSpec(
            block_size=cache.block_size,
            shapes=((state_bytes,),),
            dtypes=(torch.uint8,),
            page_size_padded=attention.page_size_bytes,
        )
        return MambaManager.layer_config(
            state,
            enable_prefix_caching=cache.enable_prefix_caching,
            num_prefill_checkpoint_blocks=1,
            prefill_checkpoint_alignment=1,
        )

    return {f"model.layers.{number}.attn": config_of(layer) for number, layer in enumerate(layers)}
