"""Least recently used, by the time of release, as vLLM orders its free blocks."""

from typing import Annotated, Literal, Self

from msgspec import Meta

from kvtune.errors import InputError
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import Moment, Policy, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.run_policy import RunPolicy

IDLE = 0
_CHUNK_TOKENS = 1024


class Lru(RunPolicy):
    queues: Queues

    @classmethod
    def build(cls, setup: Setup) -> Self:
        extents = Extents.of(setup)
        return cls(extents, Queues.of(len(extents.rows)))

    @staticmethod
    def build_variant(
        setup: Setup,
        granularity: Literal["block", "chunk", "node", "conversation"] = "block",
        chunk_tokens: Annotated[int, Meta(ge=1, le=2**30)] = _CHUNK_TOKENS,
        probation: Annotated[float, Meta(ge=0, lt=1)] = 0.0,
    ) -> Policy:
        if granularity != "chunk" and chunk_tokens != _CHUNK_TOKENS:
            raise InputError(
                f"policy lru: chunk_tokens does nothing with granularity={granularity}. "
                f"Write lru:granularity=chunk:chunk_tokens={chunk_tokens}."
            )
        if granularity == "block" and not probation:
            return Lru.build(setup)
        from kvtune.policies.study.granularity import build_lru

        return build_lru(setup, granularity, chunk_tokens, probation)

    def on_idle(self, extent: int, now: Moment) -> None:
        self.queues.push(IDLE, extent)

    def on_withdraw(self, extent: int) -> None:
        self.queues.unlink(extent)

    def on_cut(self, extent: int, rest: int) -> None:
        self.queues.insert_before(IDLE, rest, extent)

    def pick_victim(self, now: Moment) -> int:
        return self.queues.oldest(IDLE)
