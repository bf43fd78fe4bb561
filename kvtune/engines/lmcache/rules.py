"""How LMCache caches, and its policy by name."""

from kvtune.policies.info import EngineRules, PolicyInfo

LMCACHE = EngineRules(chunk_tokens=256)

POLICIES = (
    PolicyInfo(
        "lmcache-lru",
        "engines.lmcache.lru:LmcacheLru",
        "LMCache's LRU, evicting in bulk",
        title="LRU",
        held_share=0.72,  # its watermark keeps it between 64 and 80% full
        rules=LMCACHE,
    ),
)
