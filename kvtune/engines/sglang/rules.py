"""How SGLang caches, and its policies by name."""

from kvtune.policies.info import PLUGIN_TITLE, EngineRules, PolicyInfo

SGLANG_FP8_KV = "fp8_e4m3"  # as --kv-cache-dtype names it
SGLANG = EngineRules(caps_last_token=True, holds_partial_block=True)
_HYBRID = "engines.sglang.hybrid:pools_setup"
_PHRASES = (
    ("write", "{} writes"),
    ("threshold", "a threshold of {} tokens"),
    ("next_prompt_estimate", "expecting {} more a turn"),
    ("swa_ratio", "a window pool {} times the full one"),
    ("mamba_ratio", "a state pool {} times the KV pool"),
    ("checkpoints_level", "checkpoints at level {}"),
)

_OWN_POLICIES = tuple(
    PolicyInfo(
        name,
        f"engines.sglang.{source}",
        summary,
        title=name.removeprefix("sglang-").upper().replace("TLRU", "T-LRU"),
        phrases=_PHRASES,
        rules=SGLANG,
        hybrid=_HYBRID * ("file" not in name),
    )
    for name, source, summary in (
        ("sglang-lru", "policies:SglangLru", "SGLang's default: whole leaves by recency"),
        ("sglang-lfu", "policies:SglangLfu", "SGLang's leaves by hit count"),
        ("sglang-slru", "policies:SglangSlru", "SGLang's leaves, unreused first"),
        ("sglang-tlru", "policies:SglangTlru", "SGLang's leaves, spare tails first"),
        ("sglang-file", "file_store:SglangFile", "SGLang's file store: LRU in bulk"),
    )
)
POLICIES = (
    *_OWN_POLICIES,
    PolicyInfo(
        "sglang-forecast",
        "engines.sglang.plugin_forecast:SglangForecast",
        "kvtune's plug-in for SGLang's HBM",
        title=PLUGIN_TITLE,
        sees_queue=True,
        rules=SGLANG,
    ),
)
