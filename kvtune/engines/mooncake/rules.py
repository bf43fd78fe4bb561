"""Mooncake's policy by name."""

from dataclasses import replace

from kvtune.engines.lmcache.rules import LMCACHE
from kvtune.policies.info import PolicyInfo

_LRU = PolicyInfo(
    "mooncake-lru",
    "engines.mooncake.lru:MooncakeLru",
    "Mooncake Store's LRU, evicting in bulk",
    title="LRU",
    phrases=(("watermark", "filling {} of it"), ("eviction_ratio", "freeing {} at a time")),
    held_share=0.925,  # its watermark keeps it between 90 and 95% full
)
POLICIES = (
    _LRU,
    replace(_LRU, name="lmcache-mooncake", summary="The same, in LMCache's chunks", rules=LMCACHE),
)
