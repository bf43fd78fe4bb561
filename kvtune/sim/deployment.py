"""The fleet that is simulated."""

from dataclasses import dataclass, replace
from typing import Self

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching
from kvtune.engines.vllm.hybrid import refitted_knobs
from kvtune.errors import InputError
from kvtune.models.cost import CostModel
from kvtune.records.choices import ArrivalRule, Placement, RouterName
from kvtune.records.common import Settings
from kvtune.sim.serving import Serving

SHARDING = ("tp", "ep", "attention_dp")  # in which decode replicas may differ


@dataclass(frozen=True, eq=False)
class Deployment:
    """Equal replicas behind a router. The plan's capacities are in blocks of the trace.

    With a `decode` side, these replicas only prefill.
    """

    cost: CostModel
    plan: Plan
    batching: Batching
    page_tokens: int
    replicas: int = 1
    router: RouterName = RouterName.PREFIX
    admission_limit: float | None = None  # of the fleet's cache, that the working set may fill
    seed: int = 0
    concurrency: int | None = None  # clients that each send the next request once answered
    arrivals: ArrivalRule = ArrivalRule.TIMED
    decode: "Deployment | None" = None
    counts_slots: bool = True  # as in `Serving`

    def in_pages(self, block_tokens: int) -> Self:
        """The same deployment for a trace whose blocks are its pages, if a scheduler can run it."""
        plan = self.plan.resized(lambda blocks: blocks * block_tokens // self.page_tokens)
        if hybrid := self.hybrid:
            tiers = (hybrid.in_pages(tier, block_tokens) for tier in self.plan.tiers)
            plan = replace(plan, tiers=tuple(tiers))
        for name, tier in plan.by_name.items():
            if not tier.capacity_blocks:
                raise InputError(
                    f"{name} holds less than a page of {self.block_tokens:,} tokens. Enlarge it."
                )
        if refusal := scheduler_refusal(plan):
            raise InputError(refusal)
        paged = replace(self, plan=plan, decode=self.decode and self.decode.in_pages(block_tokens))
        if paged.decode and paged.has_slot_pool != paged.decode.has_slot_pool:
            # One compiled loop runs all replicas, so their pools must be of one kind.
            decode = replace(paged.decode, counts_slots=False)
            return replace(paged, counts_slots=False, decode=decode)
        return paged

    @property
    def sides(self) -> "tuple[Deployment, ...]":
        return (self, self.decode) if self.decode else (self,)

    @property
    def all_replicas(self) -> int:
        return sum(side.replicas for side in self.sides)

    @property
    def gpus(self) -> int:
        return sum(side.replicas * side.cost.replica.tp for side in self.sides)

    @property
    def cache_blocks(self) -> int:
        """What one replica's tiers hold together, with its part of a shared one."""
        return self.plan.per_replica(self.replicas).joint_capacity_blocks

    def tier_bytes(self, block_tokens: int) -> dict[str, int]:
        """A replica's, but the whole of a shared tier."""
        return {
            name: blocks * block_tokens * self.cost.replica.bytes_per_token_in(name)
            for name, blocks in self.plan.capacities_blocks.items()
        }

    @property
    def serving(self) -> Serving:
        return Serving(self.cost.replica, self.page_tokens, self.batching, self.counts_slots)

    @property
    def hybrid(self) -> HybridSetup | None:
        return self.serving.hybrid_setup(self.plan.tiers)

    @property
    def has_slot_pool(self) -> bool:
        hybrid = self.hybrid
        return bool(hybrid and hybrid.has_slot_pool)

    @property
    def block_tokens(self) -> int:
        """The page, or what a hybrid model enlarges it to."""
        hybrid = self.hybrid
        return hybrid.page_tokens if hybrid else self.page_tokens

    @property
    def step_tokens(self) -> int:
        """A plan may tune it for a hybrid model."""
        hybrid = self.hybrid
        return hybrid.step_tokens if hybrid else self.batching.max_num_batched_tokens

    @property
    def pool_tokens(self) -> int:
        """What the top tier holds, once it is `in_pages`."""
        return self.plan.tiers[0].capacity_blocks * self.block_tokens

    def in_fp8(self) -> Self | None:
        """The same bytes with an 8-bit KV cache, if that holds more."""
        replica = replace(self.cost.replica, kv_dtype="fp8")
        now_bytes, fp8_bytes = self.cost.replica.kv_bytes_per_token, replica.kv_bytes_per_token
        if fp8_bytes >= now_bytes:
            return None
        plan = self.plan.resized(lambda blocks: blocks * now_bytes // fp8_bytes)
        cost, decode = replace(self.cost, replica=replica), self.decode and self.decode.in_fp8()
        changed = replace(self, cost=cost, plan=plan, decode=decode)
        top = plan.tiers[0].policy
        untuned = plan.changed(0, policy=top.with_knobs({"retention_interval": 0, "match_unit": 0}))
        if replica.model.recurrent and (setup := replace(changed, plan=untuned).hybrid):
            top = top.with_knobs(refitted_knobs(dict(top.knobs), setup))  # its block has grown
        return replace(changed, plan=plan.changed(0, policy=top))

    def settings(self) -> Settings:
        """All but the tiers."""
        keys = ("page_tokens", "router", "admission_limit", "seed", "concurrency", "arrivals")
        fleet = {key: getattr(self, key) for key in keys} | vars(self.batching)
        fleet |= {"replicas": self.all_replicas, "prefill_replicas": 0}
        if self.decode:
            shape = {f"decode_{key}": getattr(self.decode.cost.replica, key) for key in SHARDING}
            fleet |= {"prefill_replicas": self.replicas} | shape
        hybrid = self.hybrid.settings() if self.hybrid else {}
        return self.cost.replica.settings() | self.cost.settings() | hybrid | fleet


def scheduler_refusal(plan: Plan) -> str | None:
    for policy in (tier.policy for tier in plan.tiers if tier.policy.info.is_oracle):
        return (
            f"{policy.text} knows the order of future requests, which here depends on the "
            "scheduler. Use it in `kvtune replay`."
        )
    if plan.has_shared_tier and plan.tiers[-1].placement is Placement.EXCLUSIVE:
        return "All replicas read the shared tier, so it can't be exclusive. Make it write-through."
    policy = plan.tiers[0].policy
    if policy.info.rules.skips_served_head or dict(policy.arguments).get("min_return"):
        return (
            f"{policy.text} may decline a block, but HBM must hold all of a running request. "
            "Use it in a lower tier."
        )
    return None
