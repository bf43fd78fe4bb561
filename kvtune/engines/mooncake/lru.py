"""The eviction of a Mooncake master. Its LRU is approximate, and taken here as exact."""

from kvtune.engines.lmcache.lru import LmcacheLru, Share
from kvtune.policies.core.interface import Policy, Setup


class MooncakeLru:
    @staticmethod
    def build(setup: Setup, watermark: Share = 0.95, eviction_ratio: Share = 0.05) -> Policy:
        return LmcacheLru.build(setup, watermark, eviction_ratio)
