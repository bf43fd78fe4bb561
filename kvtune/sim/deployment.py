"""The fleet that is simulated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from kvtune.cache.plan import Plan, TierSpec
from kvtune.errors import InputError
from kvtune.models.cost import CostModel
from kvtune.models.gpus import Gpu
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import RouterName
from kvtune.records.common import Settings
from kvtune.units import GIB


def vllm_plan(pages: Mapping[str, int]) -> Plan:
    """vLLM's default policies, in tiers that are named fastest first."""
    tiers = (
        TierSpec(PolicySpec.parse("vllm-lru" if name == "hbm" else "vllm-offload-lru"), count)
        for name, count in pages.items()
    )
    return Plan(tuple(pages), tuple(tiers))


@dataclass(frozen=True)
class Batching:
    """vLLM's scheduler settings, under its names."""

    max_num_batched_tokens: int
    max_num_seqs: int
    reserve_full_isl: bool = True
    watermark: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.watermark < 1:
            raise InputError(
                f"--watermark is {self.watermark:g}, but is a share of HBM below 1, like 0.02."
            )

    @classmethod
    def default_for(cls, gpu: Gpu) -> Self:
        """What `vllm serve` picks."""
        if gpu.memory_bytes >= 160 * GIB:
            return cls(16_384, 1024)
        if gpu.memory_bytes >= 70 * GIB and gpu.name != "a100":
            return cls(8192, 1024)
        return cls(2048, 256)


@dataclass(frozen=True)
class Deployment:
    """Equal replicas behind a router. The plan's capacities are in pages, per replica."""

    cost: CostModel
    plan: Plan
    batching: Batching
    replicas: int = 1
    router: RouterName = RouterName.PREFIX
    admission_limit: float | None = None  # of the fleet's cache, that the working set may fill
    seed: int = 0

    def __post_init__(self) -> None:
        for level, tier in enumerate(self.plan.tiers):
            _check_policy(tier.policy, is_hbm=level == 0)
        if self.admission_limit is not None and not 0 < self.admission_limit <= 100:
            raise InputError(
                f"--admission-limit is {self.admission_limit:g}, but is a share of the cache "
                "above 0, like 0.9."
            )

    @property
    def hbm_pages(self) -> int:
        return self.plan.tiers[0].capacity_blocks

    def with_router(self, router: RouterName) -> Self:
        return replace(self, router=router)

    def settings(self) -> Settings:
        tiers: Settings = {}
        for name, tier in zip(self.plan.names, self.plan.tiers, strict=True):
            tiers |= {f"{name}_pages": tier.capacity_blocks, f"{name}_policy": tier.policy.text}
        fleet = {key: getattr(self, key) for key in ("replicas", "admission_limit", "seed")}
        return tiers | fleet | vars(self.batching)


def _check_policy(policy: PolicySpec, is_hbm: bool) -> None:
    if policy.info.is_oracle:
        raise InputError(
            f"{policy.text} knows the order of future requests, which here depends on the "
            "scheduler. Use it in `kvtune replay`."
        )
    turns_blocks_away = policy.info.rules.skips_served_head or dict(policy.arguments).get(
        "min_return"
    )
    if is_hbm and turns_blocks_away:
        raise InputError(
            f"{policy.text} may decline a block, but HBM must hold all of a running request. "
            "Use it in DRAM or on SSD."
        )
