"""The values of `--radix-eviction-policy` in SGLang 1.0.1, with a page of one trace block.

A prompt is inserted at once and without its output, where a server makes a node of each prefill
chunk and another of the output. Below one of these policies, another is HiCache's DRAM tier:

- write-through, it never evicts what the GPU holds, and stores less when that leaves no room;
- with `write=selective`, it copies a node only once that has been inserted twice;
- exclusive, it stands for `write_back`, under which hit counts never rise. A loaded node leaves
  DRAM here, where SGLang keeps the copy.
"""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from kvtune.engines.sglang.order import LFU, LRU, SLRU, TLRU, Ranking
from kvtune.engines.sglang.tier import GPU, SELECTIVE, WRITE_BACK, WRITE_THROUGH, SglangTier
from kvtune.errors import InputError
from kvtune.policies.core.interface import Policy, Setup

Write: TypeAlias = Literal["all", "selective"]
Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**31)]


class SglangLru(Policy):
    @staticmethod
    def build_variant(setup: Setup, write: Write = "all") -> Policy:
        return _build(setup, Ranking(LRU, 0, 0), write)


class SglangLfu(Policy):
    @staticmethod
    def build_variant(setup: Setup, write: Write = "all") -> Policy:
        return _build(setup, Ranking(LFU, 0, 0), write)


class SglangSlru(Policy):
    @staticmethod
    def build_variant(setup: Setup, protected_threshold: Count = 2, write: Write = "all") -> Policy:
        return _build(setup, Ranking(SLRU, protected_threshold, 0), write)


class SglangTlru(Policy):
    """Both parameters are in tokens."""

    @staticmethod
    def build_variant(
        setup: Setup,
        threshold: Count = 4096,
        next_prompt_estimate: Count = 512,
        write: Write = "all",
    ) -> Policy:
        if threshold <= next_prompt_estimate:
            raise InputError(
                f"policy sglang-tlru: SGLang refuses a threshold ({threshold}) that isn't above "
                f"next_prompt_estimate ({next_prompt_estimate}). Raise the threshold."
            )
        spare_blocks = (threshold - next_prompt_estimate) // int(setup.trace.block_tokens)
        return _build(setup, Ranking(TLRU, 0, spare_blocks), write)


def _build(setup: Setup, ranking: Ranking, write: Write) -> Policy:
    above = setup.above
    gpu = above if isinstance(above, SglangTier) and above.role == GPU else None
    if write == "selective" and (gpu is None or setup.is_exclusive):
        raise InputError(
            "write=selective is for a write-through DRAM tier below an sglang policy in HBM. "
            "Remove it here."
        )
    if gpu is None:
        return SglangTier.on_gpu(setup, ranking)
    mirroring = SELECTIVE if write == "selective" else WRITE_THROUGH
    return SglangTier.on_host(gpu, setup, ranking, WRITE_BACK if setup.is_exclusive else mirroring)
