"""SGLang with HiCache, whose one eviction policy governs both HBM and DRAM."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines import flags, tiers
from kvtune.engines.engine import Batching, Engine, Role
from kvtune.engines.mooncake import store as mooncake
from kvtune.engines.sglang import plugin
from kvtune.engines.sglang.batching import default_batching
from kvtune.engines.sglang.hybrid import knob_args, knob_choices
from kvtune.engines.sglang.memory import default_memory_share
from kvtune.engines.sglang.rules import SGLANG_FP8_KV
from kvtune.models.gpus import Gpu
from kvtune.models.memory import MemoryRules
from kvtune.models.replica import Replica
from kvtune.plugins.core.settings import environment_for
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import Placement, SchedulePolicy
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.records.recommendation import Launch
from kvtune.units import GB, format_bytes

VERSION = "SGLang 1.0.1"

_PROGRAM = ["python", "-m", "sglang.launch_server", "--model-path", "MODEL"]
_PREFIX = "sglang-"
_LRU, _LFU, _SLRU, _TLRU, _FILE = (_PREFIX + key for key in ("lru", "lfu", "slru", "tlru", "file"))
_TREE_POLICIES = (_LRU, _LFU, _SLRU, _TLRU)
_COUNT_HITS = (_LFU, _SLRU)
_CHOICES = (
    *(_LRU, _LFU, _SLRU),
    *(f"{_TLRU}:threshold={tokens}:next_prompt_estimate=256" for tokens in (2048, 8192)),
)
_THROUGH, _SELECTIVE, _BACK = "write_through", "write_through_selective", "write_back"
_STORAGE = (Medium.SSD, Medium.SHARED)
_STORAGE_PAGE_TOKENS = 64  # storage has an object for each page, and the default page is one token
_STAGING_RATIO = 1.2  # to the HBM pool: the default --hicache-ratio under buffer_only
_ROLE_ARGS = {
    Role.BOTH: [],
    Role.PREFILL: ["--disaggregation-mode", "prefill"],
    Role.DECODE: ["--disaggregation-mode", "decode", "--disaggregation-decode-enable-radix-cache"],
}


class Sglang(Engine):
    title = VERSION
    dynamo_program = ("python", "-m", "dynamo.sglang", "--model-path", "MODEL")
    cache_aware_admission = "schedule_policy", SchedulePolicy.LPM

    @classmethod
    def default_batching(cls, gpu: Gpu) -> Batching:
        return default_batching(gpu)

    @classmethod
    def page_tokens_needed(cls, tiers: Collection[str]) -> int | None:
        return _STORAGE_PAGE_TOKENS if any(name in _STORAGE for name in tiers) else None

    @classmethod
    def memory_rules(cls, replica: Replica, tiers: Collection[str]) -> MemoryRules:
        """Each rank has its own host pool, but only the first writes a latent KV to storage."""
        return MemoryRules(default_memory_share(replica), False, frozenset(_STORAGE))

    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        policies = {Medium.HBM: _LRU, Medium.DRAM: _LRU, Medium.SSD: _FILE}
        return tiers.plan_of(capacities_blocks, {**policies, Medium.SHARED: mooncake.POLICY})

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        if plan.names[level] in _STORAGE:
            choices = mooncake.choices() if plan.tiers[level].is_shared else ()
            return tiers.accepted_others(self, plan, (plan.with_policy(level, c) for c in choices))
        policy, write = _without_knobs(plan.tiers[0].policy), _write_policy(plan)
        settings = [
            (choice, _THROUGH if write == _BACK and choice in _COUNT_HITS else write)
            for choice in _CHOICES
        ]
        if level:
            settings += [(policy.text, _THROUGH), (policy.text, _SELECTIVE)]
            settings.append((_LRU if policy.info.name in _COUNT_HITS else policy.text, _BACK))
        others = [_set(plan, *pair) for pair in settings]
        if not level:
            others.append(plan.with_policy(0, plugin.POLICY))
        if self.hybrid and not level:
            others += tiers.with_each_knob(plan, knob_choices(self.hybrid))
        return tiers.accepted_others(self, plan, others)

    def refusal(self, plan: Plan) -> str | None:
        if plugin.is_in(plan):
            return plugin.refusal(self, plan)
        allowed = {Medium.HBM: (*_TREE_POLICIES, plugin.POLICY), Medium.DRAM: _TREE_POLICIES}
        allowed |= {Medium.SSD: (_FILE,), Medium.SHARED: (mooncake.POLICY,)}
        storage = [name for name in plan.names if name in _STORAGE]
        if self.replica.dcp > 1 and len(plan.tiers) > 1 and not self.replica.model.latent:
            return (
                f"With --dcp, {VERSION} has tiers below HBM only for a latent (MLA) cache. "
                "Leave out --dcp or those tiers."
            )
        if self.replica.dcp > 1 and storage and Medium.DRAM not in plan.names:
            return (
                f"With --dcp, {VERSION} reaches storage only through a DRAM cache. Add --dram, "
                f"or leave out --{storage[0]}."
            )
        if len(storage) > 1:
            return f"{VERSION} has one storage back end. Leave out --ssd or --shared."
        return (
            tiers.policy_refusal(VERSION, plan, allowed)
            or tiers.placement_refusal(VERSION, plan, _STORAGE)
            or _tree_refusal(plan)
            or self._size_refusal(plan)
        )

    def launch(self, plan: Plan, role: Role = Role.BOTH) -> Launch:
        by_name = plan.by_name
        environment = environment_for(self.replica.model) if plugin.is_in(plan) else {}
        args = _replica_args(self.replica) + _ROLE_ARGS[role]
        args += _policy_args(plan.tiers[0].policy)
        page_tokens = self._page_tokens(plan)
        args += flags.changed_args({"--page-size": page_tokens})
        args += knob_args(dict(plan.tiers[0].policy.knobs))
        notes = flags.replica_notes(self.replica)
        notes += [plugin.NOTE] * plugin.is_in(plan)
        if dram := by_name.get(Medium.DRAM):
            args += ["--enable-hierarchical-cache", "--hicache-size", str(self._rank_gb(dram))]
            if _write_policy(plan) != _THROUGH:
                args += ["--hicache-write-policy", _write_policy(plan)]
            kept = self._rank_gb(dram) * GB / tiers.rank_bytes(self, dram)
            notes.append(
                "--hicache-size is in whole decimal GB for each rank, rounded down: "
                f"{kept:.1%} of the DRAM that was simulated."
            )
        elif len(plan.tiers) > 1:
            args += ["--enable-hierarchical-cache", "--hicache-host-memory-mode", "buffer_only"]
            staging_bytes = _STAGING_RATIO * tiers.pooled_bytes(self, plan.tiers[0], Medium.DRAM)
            notes.append(
                f"Up to {format_bytes(staging_bytes)} of DRAM only stage what moves to and from "
                "storage. --hicache-size can shrink that, but a longer hit than fits is recomputed."
            )
        if ssd := by_name.get(Medium.SSD):
            args += _storage_args("file", {"max_size": f"{self._rank_gb(ssd)}G"}, page_tokens)
            environment["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = flags.SSD_PATH
            notes += [
                "max_size is in decimal GB for each rank that writes files.",
                flags.SSD_PATH_NOTE,
            ]
        master = []
        if store := by_name.get(Medium.SHARED):
            config = {"master_server_address": mooncake.MASTER_ADDRESS}
            args += _storage_args("mooncake", config, page_tokens)
            master = mooncake.master_command(store)
            notes.append(mooncake.size_note(self, store))
        return Launch(VERSION, args, environment, [], notes, _PROGRAM, master)

    def kv_event_args(self) -> list[str]:
        return flags.json_flag("--kv-events-config", {"publisher": "zmq"})

    def caveats(self, plan: Plan, written_bytes_per_s: Mapping[str, float]) -> list[Notice]:
        return tiers.single_copy_notices(self, "SGLang", plan.names[1:])

    def _page_tokens(self, plan: Plan) -> int:
        """A page that was simulated for storage stays, even if the plan then skips that tier."""
        if self.hybrid:
            return self.hybrid.engine_page_tokens
        if plugin.is_in(plan):
            return plugin.page_tokens(self)
        return self.asked_page_tokens or self.page_tokens_needed(plan.names) or self.page_tokens

    def _rank_gb(self, tier: TierSpec) -> int:
        return tiers.rank_bytes(self, tier) // GB

    def _size_refusal(self, plan: Plan) -> str | None:
        for name, tier in zip(plan.names[1:], plan.tiers[1:], strict=True):
            if not (tier.is_shared or self._rank_gb(tier)):
                return (
                    f"{VERSION} sizes {name.upper()} in whole GB for each rank, and this one "
                    f"rounds down to 0. Give --{name} at least {self.replica.tp + 1}GB."
                )
        return None


def _replica_args(replica: Replica) -> list[str]:
    sizes = {
        "--tp-size": replica.server_gpus,
        "--attn-dp-size": replica.attention_dp,
        "--ep-size": replica.ep,
        "--dcp-size": replica.dcp,
    }
    args = flags.changed_args(sizes)
    if replica.memory_share:
        args += ["--mem-fraction-static", str(replica.memory_share)]
    return args + flags.dtype_args(
        replica, fp8_kv=SGLANG_FP8_KV, fp8_weights="fp8", state_flag="--mamba-ssm-dtype"
    )


def _storage_args(back_end: str, config: Mapping[str, Any], page_tokens: int) -> list[str]:
    """The simulation loads any hit, where SGLang's default passes over those under 256 tokens."""
    config = {**config, "prefetch_threshold": page_tokens}
    extra_config = flags.json_flag("--hicache-storage-backend-extra-config", config)
    return ["--hicache-storage-backend", back_end, *extra_config]


def _write_policy(plan: Plan) -> str:
    dram = plan.by_name.get(Medium.DRAM)
    if dram and dram.placement is Placement.EXCLUSIVE:
        return _BACK
    return _SELECTIVE if dram and _is_selective(dram.policy) else _THROUGH


def _is_selective(policy: PolicySpec) -> bool:
    return ("write", "selective") in policy.arguments


def _set(plan: Plan, policy: str, write: str) -> Plan:
    knobs = dict(plan.tiers[0].policy.knobs)
    plan = plan.changed(0, policy=PolicySpec.parse(policy).with_knobs(knobs))
    if Medium.DRAM not in plan.names:
        return plan
    plan = plan.with_policy(1, f"{policy}:write=selective" if write == _SELECTIVE else policy)
    placement = Placement.EXCLUSIVE if write == _BACK else Placement.WRITE_THROUGH
    return plan.changed(1, placement=placement)


def _without_knobs(policy: PolicySpec) -> PolicySpec:
    return replace(policy, knobs=()).with_knobs({})


def _policy_config(policy: PolicySpec) -> dict[str, Any]:
    """Every parameter of the ordering, since SGLang's defaults needn't be kvtune's."""
    return {key: value for key, value in tiers.policy_settings(policy).items() if key != "write"}


def _policy_args(policy: PolicySpec) -> list[str]:
    if policy.info.name == _LRU:
        return []
    if policy.info.name == plugin.POLICY:
        return plugin.ARGS
    args = ["--radix-eviction-policy", policy.info.name.removeprefix(_PREFIX)]
    config = _policy_config(policy)
    return args + (flags.json_flag("--radix-eviction-policy-config", config) if config else [])


def _tree_refusal(plan: Plan) -> str | None:
    hbm, dram = plan.tiers[0].policy, plan.by_name.get(Medium.DRAM)
    if _is_selective(hbm):
        return f"{VERSION} writes selectively only to DRAM. Remove write=selective from HBM."
    if not dram:
        return None
    if _policy_args(hbm) != _policy_args(dram.policy):
        return (
            f"{VERSION} has one policy for HBM and DRAM, "
            f"so it can't run {hbm.text} above {dram.policy.text}."
        )
    if _write_policy(plan) == _BACK and _is_selective(dram.policy):
        return f"{VERSION} can't write back to an exclusive DRAM tier and write selectively too."
    if _write_policy(plan) == _BACK and hbm.info.name in _COUNT_HITS:
        return f"{VERSION} counts no hits with an exclusive DRAM tier, so {hbm.text} would be LRU."
    return None
