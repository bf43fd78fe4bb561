"""How vLLM caches, and its policies by name."""

from kvtune.policies.info import PLUGIN_TITLE, EngineRules, PolicyInfo

VLLM_BLOCK_TOKENS = 64
VLLM_FP8_KV = "fp8"  # as --kv-cache-dtype names it

VLLM_HBM = EngineRules(
    caps_last_token=True, holds_partial_block=True, chunk_tokens=VLLM_BLOCK_TOKENS
)
VLLM_OFFLOAD = EngineRules(chunk_tokens=VLLM_BLOCK_TOKENS, skips_served_head=True)

_POOL_PHRASES = (
    ("retention_interval", "a resume point every {} tokens"),
    ("match_unit", "matching prefixes every {} tokens"),
    ("max_num_batched_tokens", "steps of {} tokens"),
)
_OFFLOAD_PHRASES = (("store_threshold", "storing blocks seen at least {} times"),)

POLICIES = (
    PolicyInfo(
        "vllm-lru",
        "engines.vllm.gpu_pool:VllmLru",
        "vLLM's pool of GPU blocks",
        title="LRU",
        phrases=_POOL_PHRASES,
        rules=VLLM_HBM,
        hybrid="engines.vllm.hybrid:slot_pool_setup",
    ),
    PolicyInfo(
        "vllm-forecast",
        "engines.vllm.plugin_forecast:PluginForecast",
        "kvtune's plug-in for vLLM's pool of GPU blocks",
        title=PLUGIN_TITLE,
        phrases=_POOL_PHRASES,
        sees_queue=True,
        rules=VLLM_HBM,
        hybrid="engines.vllm.hybrid:plugin_pool_setup",
    ),
    PolicyInfo(
        "vllm-offload-lru",
        "engines.vllm.offload:OffloadLru",
        "vLLM's default for DRAM",
        title="LRU",
        phrases=_OFFLOAD_PHRASES,
        rules=VLLM_OFFLOAD,
    ),
    PolicyInfo(
        "vllm-offload-arc",
        "engines.vllm.offload_arc:OffloadArc",
        "vLLM's own ARC for DRAM",
        title="ARC",
        phrases=_OFFLOAD_PHRASES,
        pins_own_hits=False,
        rules=VLLM_OFFLOAD,
    ),
    PolicyInfo(
        "vllm-offload-forecast",
        "engines.vllm.plugin_forecast:PluginForecast",
        "kvtune's plug-in for vLLM's DRAM tier",
        title=PLUGIN_TITLE,
        sees_queue=True,
        rules=VLLM_OFFLOAD,
    ),
)
