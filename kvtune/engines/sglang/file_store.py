"""`sglang-file`: HiCache's `file` storage backend, bounded by `max_size`."""

from typing import Self

from kvtune.native.jit import helper
from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.run_policy import RunPolicy
from kvtune.policies.core.spans import Spans

_KEPT_PERCENT = 90  # the default `eviction_ratio`
_evict = helper(RunPolicy.evict)  # kernels have no super()


class SglangFile(Lru):
    """An LRU that trims to 90% of its size when a store would overflow it.

    Here every request refreshes its pages. SGLang touches a file only to read or write it, so
    its store may lose pages that the tiers above keep serving.
    """

    slack_blocks: int

    @classmethod
    def build(cls, setup: Setup) -> Self:
        lru, capacity_blocks = Lru.build(setup), setup.capacity_blocks
        slack_blocks = capacity_blocks - capacity_blocks * _KEPT_PERCENT // 100
        return cls(lru.extents, lru.queues, slack_blocks)

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        _evict(self, blocks + self.slack_blocks, now, evicted)
