"""`vllm-lru`: the pool of GPU blocks in vLLM 0.35.0."""

from typing import Annotated

from msgspec import Meta

from kvtune.policies.classic.lru import Lru
from kvtune.policies.core.interface import Policy, Setup

_Tokens = Annotated[int, Meta(ge=0, le=2**30)]


class VllmLru(Lru):
    """LRU by release time, tail first. All that differs from `lru` is in its `EngineRules`.

    vLLM keeps a recomputed last block as a second copy until that is evicted in its turn. Here
    the copy takes a slot only while its request runs, which leaves a little more room.
    A hybrid model's pool is simulated slot by slot instead, and the parameters are for that.
    """

    @staticmethod
    def build_variant(  # type: ignore[override]
        setup: Setup,
        retention_interval: _Tokens | None = 0,
        match_unit: _Tokens = 0,
        max_num_batched_tokens: Annotated[int, Meta(ge=0, le=2**22)] = 0,
        hybrid_manager: bool = True,
    ) -> Policy:
        return Lru.build(setup)  # shares the compiled code of `lru`
