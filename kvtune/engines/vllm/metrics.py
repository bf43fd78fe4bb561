"""vLLM's Prometheus counters of prompt tokens."""

from collections.abc import Container

INPUT_TOKENS = "vllm:prompt_tokens_total"
USAGE_FLAG = "--enable-prompt-tokens-details"

_CACHED = "vllm:prompt_tokens_cached_total"  # from HBM and from a connector, once a request
_LOOK_UPS = ("vllm:prefix_cache_hits_total", "vllm:external_prefix_cache_hits_total")


def hit_counters(exposed: Container[str]) -> list[str]:
    """Those that add up to the tokens hit."""
    return [_CACHED] if _CACHED in exposed else [name for name in _LOOK_UPS if name in exposed]
