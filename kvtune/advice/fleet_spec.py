"""From what a user says of a fleet to the deployment that every command simulates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kvtune.advice.recorded_pool import recorded_pool_notices
from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines.engine import Engine
from kvtune.engines.registry import ENGINES
from kvtune.errors import InputError
from kvtune.models.cost import CostModel
from kvtune.policies.spec import with_knobs
from kvtune.records.choices import ArrivalRule, EngineName, RouterName, SchedulePolicy
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.records.recommendation import MOST_REPLICAS
from kvtune.sim.deployment import Deployment
from kvtune.sim.serving import Serving, usual_page_tokens
from kvtune.traces.trace import Trace
from kvtune.units import Size, format_bytes

_OF_DECODE = ("times_unmeasured", "hbm_overfull")  # notices that a split takes from that side


class Deployed(NamedTuple):
    deployment: Deployment
    engine: Engine
    notices: list[Notice]
    decode_engine: Engine | None = None


@dataclass(frozen=True, kw_only=True)
class FleetSpec:
    """What is left out here is the engine's default."""

    cost: CostModel
    sizes: Mapping[str, Size] = field(default_factory=dict)
    policies: Mapping[str, TierSpec] = field(default_factory=dict)  # with their placements
    batching: Mapping[str, Any] = field(default_factory=dict)
    engine: EngineName = EngineName.VLLM
    page_tokens: int | None = None
    peer_tiers: tuple[str, ...] = ()  # of the prefill replicas, whose page a decoding one takes
    gpu_blocks: int | None = None  # as vLLM reports them, in place of a size for HBM
    knobs: Mapping[str, Any] = field(default_factory=dict)  # of the top tier's policy
    servers: int = 1  # with data-parallel attention, each has a replica for every rank
    prefill_servers: int = 0  # of those, the ones that only prefill. The rest then only decode
    decode_sharding: Mapping[str, int] = field(default_factory=dict)  # where theirs differs
    router: RouterName = RouterName.PREFIX
    admission_limit: float | None = None
    seed: int = 0
    concurrency: int | None = None
    arrivals: ArrivalRule = ArrivalRule.TIMED

    def deploy(self, trace: Trace) -> Deployed:
        deployed = self._split(trace) if self.prefill_servers else self._side(trace)
        if deployed.deployment.all_replicas > MOST_REPLICAS:
            raise InputError(f"--replicas times --attention-dp must be at most {MOST_REPLICAS:,}.")
        return deployed

    def _split(self, trace: Trace) -> Deployed:
        """Hits spare only prefill, so the lower tiers and the plan's policies go to that side."""
        if self.prefill_servers >= self.servers:
            raise InputError(
                f"--prefill-replicas {self.prefill_servers} leaves no replica to decode. "
                f"--replicas counts both kinds, so make it at least {self.prefill_servers + 1}."
            )
        prefill = replace(self, servers=self.prefill_servers)._side(trace)
        replica = replace(self.cost.replica, **self.decode_sharding)  # type: ignore[arg-type]
        is_alike = replica == self.cost.replica
        decode = replace(
            self,
            cost=self.cost.resharded(replica),
            servers=self.servers - self.prefill_servers,
            sizes={n: size for n, size in self.sizes.items() if n == Medium.HBM and is_alike},
            gpu_blocks=self.gpu_blocks if is_alike else None,
            peer_tiers=tuple(self.sizes),
            policies={},
            knobs={},
            batching={**self.batching, "prefill_first": False},
        )._side(trace)
        first, second = prefill.deployment, decode.deployment
        if first.hybrid:  # both sides must cut a prompt into the same blocks
            knobs = dict(first.plan.tiers[0].policy.knobs)
            policy = second.plan.tiers[0].policy.with_knobs(knobs)
            second = replace(second, plan=second.plan.changed(0, policy=policy))
        if first.block_tokens != second.block_tokens:
            raise InputError(
                f"prefill replicas would have blocks of {first.block_tokens:,} tokens and decode "
                f"replicas of {second.block_tokens:,}, so KV can't pass between them. Give both "
                "the same --tp."
            )
        more = [n for n in decode.notices if n.code in _OF_DECODE and n not in prefill.notices]
        split = replace(first, decode=second)
        engine = replace(prefill.engine, only_prefills=True)
        return Deployed(split, engine, prefill.notices + more, decode.engine)

    def _side(self, trace: Trace) -> Deployed:
        engine, serving = self._engine(trace)
        replica, block_tokens = engine.replica, trace.block_tokens
        cost = replace(self.cost, replica=replica, engine=self.engine)
        sizes, notices = dict(self.sizes), [*replica.warnings(), *cost.warnings()]
        if self.gpu_blocks:
            sizes[Medium.HBM] = self._reported_pool(engine, self.gpu_blocks)
        elif Medium.HBM not in sizes:
            hbm_bytes = replica.hbm_for_kv_bytes()
            sizes[Medium.HBM] = Size(hbm_bytes, "bytes", format_bytes(hbm_bytes))
            notices.append(replica.hbm_estimate_notice())
        blocks = {
            name.value: sizes[name].to_blocks(block_tokens, replica.bytes_per_token_in(name))
            for name in Medium
            if name in sizes
        }
        pool_bytes = blocks[Medium.HBM] * block_tokens * replica.capacity_bytes_per_token
        notices += replica.overfull_notices(pool_bytes) + recorded_pool_notices(trace, pool_bytes)
        own_tokens = engine.asked_page_tokens or engine.page_tokens
        finest_tokens = serving.page_tokens if engine.hybrid else own_tokens
        is_coarse = trace.origin.has_ids and block_tokens > min(serving.page_tokens, finest_tokens)
        if is_coarse and self.engine is not EngineName.ANY:
            notices.append(_coarse_notice(engine, trace))
        deployment = Deployment(
            cost,
            self._plan(engine, blocks),
            serving.batching,
            serving.page_tokens,
            self.servers * replica.attention_dp,
            self.router,
            self.admission_limit,
            self.seed,
            self.concurrency,
            self.arrivals,
        )
        return Deployed(deployment, engine, notices + engine.layout_notices(deployment.plan))

    def _engine(self, trace: Trace) -> tuple[Engine, Serving]:
        kind, replica = ENGINES[self.engine], self.cost.replica
        replica = replace(replica, rules=kind.memory_rules(replica, self.sizes))
        needed = kind.page_tokens_needed((*self.sizes, *self.peer_tiers))
        page_tokens = usual_page_tokens(needed or kind.page_tokens_for(replica), trace, replica)
        batching = replace(kind.default_batching(replica.gpu), **self.batching)
        if batching.scheduler_recv_interval > 1 and self.engine is not EngineName.SGLANG:
            raise InputError("--scheduler-recv-interval is SGLang's. Add --engine sglang.")
        if batching.schedule_policy is SchedulePolicy.LPM and self.engine is not EngineName.SGLANG:
            raise InputError("--schedule-policy is SGLang's. Add --engine sglang.")
        if batching.cache_aware_admission_window and self.engine is EngineName.SGLANG:
            raise InputError("--cache-aware-admission-window is vLLM's. Use --schedule-policy lpm.")
        serving = Serving(replica, self.page_tokens or page_tokens, batching)
        tiers = dict.fromkeys((Medium.HBM, *self.sizes), 1)
        top = kind(replica, trace.block_tokens).default_plan(tiers).tiers[0]
        if hybrid := serving.hybrid_setup([top]):
            rules = replace(replica.rules, capacity_factor=hybrid.capacity_factor)
            serving = replace(serving, replica=replace(replica, rules=rules))
        hybrid, asked = serving.hybrid_setup([top]), self.page_tokens or needed
        return kind(serving.replica, trace.block_tokens, hybrid, asked), serving

    def _plan(self, engine: Engine, capacities_blocks: Mapping[str, int]) -> Plan:
        plan = engine.default_plan(capacities_blocks)
        if refusal := engine.refusal(plan):
            raise InputError(refusal)
        for level, name in enumerate(plan.names):
            if chosen := self.policies.get(name):
                plan = plan.changed(level, policy=chosen.policy, placement=chosen.placement)
        # An edited plan may try any policy, but a tier that an option adds must suit the others.
        is_extended = self.policies and capacities_blocks.keys() - self.policies
        if is_extended and (refusal := engine.refusal(plan)):
            raise InputError(f"{refusal} Run recommend with these tiers.")
        top = plan.tiers[0].policy
        if "max_num_batched_tokens" in self.batching.keys() & dict(top.knobs):
            top = top.with_knobs({"max_num_batched_tokens": 0})
        if self.knobs:
            (top,) = with_knobs([top], self.knobs)
            if refusal := engine.refusal(plan.changed(0, policy=top)):
                raise InputError(refusal)
        return plan.changed(0, policy=top)

    def _reported_pool(self, engine: Engine, gpu_blocks: int) -> Size:
        """A dense model's capacity leaves out vLLM's null block, and a pool of slots has it."""
        if self.engine is EngineName.SGLANG:
            raise InputError(
                "--num-gpu-blocks is vLLM's. Give SGLang's pool like --hbm 9000tokens."
            )
        replica, text = engine.replica, f"--num-gpu-blocks {gpu_blocks}"
        if engine.hybrid is None:
            page_tokens = self.page_tokens or engine.page_tokens_for(replica)
            return Size((gpu_blocks - 1) * page_tokens, "tokens", text)
        pool_bytes = gpu_blocks * engine.hybrid.layout.groups[0].slot_bytes
        block_bytes = engine.block_tokens * replica.capacity_bytes_per_token
        return Size(-(-pool_bytes // block_bytes), "blocks", text)


def _coarse_notice(engine: Engine, trace: Trace) -> Notice:
    return Notice(
        "trace_too_coarse",
        f"The trace's blocks hold {trace.block_tokens:,} tokens, more than a page of "
        f"{engine.title}. Hits are rounded down to whole blocks, so the engine can hit up to "
        f"{trace.block_tokens - 1:,} more tokens a request.",
    )
