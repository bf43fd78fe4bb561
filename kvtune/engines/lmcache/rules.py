"""How LMCache caches, and its policy by name."""

from kvtune.policies.info import EngineRules, PolicyInfo

LMCACHE = EngineRules(chunk_tokens=256)

POLICIES = (
    PolicyInfo(
        "lmcache-lru",
        "engines.lmcache.lru:LmcacheLru",
        "LMCache's LRU, evicting in bulk",
        fills_capacity=False,
        rules=LMCACHE,
    ),
)
