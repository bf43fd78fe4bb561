"""From what a user says of a fleet to the deployment that every command simulates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kvtune.cache.plan import TierSpec
from kvtune.engines.engine import Engine
from kvtune.engines.registry import ENGINES
from kvtune.engines.vllm.batching import default_batching
from kvtune.errors import InputError
from kvtune.models.cost import CostModel
from kvtune.records.choices import EngineName, RouterName
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.sim.deployment import Deployment
from kvtune.traces.trace import Trace
from kvtune.units import Size, format_bytes


class Deployed(NamedTuple):
    deployment: Deployment
    engine: Engine
    notices: list[Notice]


@dataclass(frozen=True, kw_only=True)
class FleetSpec:
    """What is left out here is the engine's default."""

    cost: CostModel
    sizes: Mapping[str, Size] = field(default_factory=dict)
    policies: Mapping[str, TierSpec] = field(default_factory=dict)  # with their placements
    batching: Mapping[str, Any] = field(default_factory=dict)
    engine: EngineName = EngineName.VLLM
    page_tokens: int | None = None
    replicas: int = 1  # a server with data-parallel attention has one for each rank
    router: RouterName = RouterName.PREFIX
    admission_limit: float | None = None
    seed: int = 0

    def deploy(self, trace: Trace) -> Deployed:
        kind, sizes, block_tokens = ENGINES[self.engine], dict(self.sizes), trace.block_tokens
        replica = replace(self.cost.replica, rules=kind.memory_rules(self.cost.replica, sizes))
        if self.replicas % replica.attention_dp:
            raise InputError(
                f"{self.replicas} replicas don't make whole servers of {replica.attention_dp} "
                "attention ranks. Give the number of servers with --replicas."
            )
        engine, notices = kind(replica, block_tokens), [*replica.warnings(), *self.cost.warnings()]
        if Medium.HBM not in sizes:
            hbm_bytes = replica.hbm_for_kv_bytes()
            sizes[Medium.HBM] = Size(hbm_bytes, "bytes", format_bytes(hbm_bytes))
            notices.append(replica.hbm_estimate_notice())
        blocks = {
            name.value: sizes[name].to_blocks(block_tokens, replica.bytes_per_token_in(name))
            for name in Medium
            if name in sizes
        }
        pool_bytes = blocks[Medium.HBM] * block_tokens * replica.kv_bytes_per_token
        notices += replica.overfull_notices(pool_bytes)
        plan = engine.default_plan(blocks)
        if refusal := engine.refusal(plan):
            raise InputError(refusal)
        for level, name in enumerate(plan.names):
            if chosen := self.policies.get(name):
                plan = plan.changed(level, policy=chosen.policy, placement=chosen.placement)
        # An edited plan may try any policy, but a tier that an option adds must suit the others.
        if self.policies and blocks.keys() - self.policies and (refusal := engine.refusal(plan)):
            raise InputError(f"{refusal} Run recommend with these tiers.")
        page_tokens = self.page_tokens or _page_tokens(engine, trace)
        if trace.origin.has_ids and block_tokens > min(page_tokens, engine.page_tokens):
            notices += [_coarse_notice(engine, trace)] * (self.engine is not EngineName.ANY)
        deployment = Deployment(
            replace(self.cost, replica=replica),
            plan,
            replace(default_batching(replica.gpu), **self.batching),  # the scheduler is vLLM's
            page_tokens,
            self.replicas,
            self.router,
            self.admission_limit,
            self.seed,
        )
        return Deployed(deployment, engine, notices)


def _page_tokens(engine: Engine, trace: Trace) -> int:
    """The engine's page, or the trace's block where that is no part of one."""
    is_finer = engine.page_tokens % trace.block_tokens == 0
    fills_a_page = trace.input_tokens.max() >= engine.page_tokens
    return engine.page_tokens if is_finer and fills_a_page else trace.block_tokens


def _coarse_notice(engine: Engine, trace: Trace) -> Notice:
    return Notice(
        "trace_too_coarse",
        f"The trace's blocks hold {trace.block_tokens:,} tokens, more than a page of "
        f"{engine.title}. Hits are rounded down to whole blocks, so the engine can hit up to "
        f"{trace.block_tokens - 1:,} more tokens a request.",
    )
