"""SGLang's Prometheus counters of prompt tokens."""

from collections.abc import Container

INPUT_TOKENS = "sglang:prompt_tokens_total"
USAGE_FLAG = "--enable-cache-report"


def hit_counters(exposed: Container[str]) -> list[str]:
    """It has a label for each tier, and isn't exposed before the first hit."""
    return ["sglang:cached_tokens_total"]
