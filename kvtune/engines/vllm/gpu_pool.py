"""`vllm-lru`: the pool of GPU blocks in vLLM 0.35.0."""

from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.interface import Policy, Setup


class VllmLru(Lru):
    """LRU by release time, tail first. All that differs from `lru` is in its `EngineRules`.

    vLLM keeps a recomputed last block as a second copy until that is evicted in its turn. Here
    the copy takes a slot only while its request runs, which leaves a little more room.
    A hybrid model's pool is simulated slot by slot instead, in `slots`.
    """

    @staticmethod
    def build_variant(setup: Setup) -> Policy:  # type: ignore[override]
        return Lru.build(setup)  # shares the compiled code of `lru`
