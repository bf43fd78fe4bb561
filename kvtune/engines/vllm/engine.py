"""vLLM with its own offloading connector."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines import flags, tiers
from kvtune.engines.engine import Batching, Engine, Role
from kvtune.engines.mooncake import store as mooncake
from kvtune.engines.vllm.batching import default_batching
from kvtune.engines.vllm.hybrid import knob_args, knob_choices
from kvtune.engines.vllm.layout import slot_layout
from kvtune.engines.vllm.rules import VLLM_BLOCK_TOKENS, VLLM_FP8_KV
from kvtune.engines.vllm.slots.needs import slots_to_run
from kvtune.models.gpus import Gpu
from kvtune.models.memory import MemoryRules
from kvtune.models.replica import Replica
from kvtune.plugins.core.settings import environment_for
from kvtune.plugins.vllm.requests import LAST_TURN_HINT
from kvtune.policies.spec import PolicySpec
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.records.recommendation import Launch
from kvtune.units import format_bytes, format_duration

VERSION = "vLLM 0.35.0"
PROGRAM = ["vllm", "serve", "MODEL"]
HBM_POLICY = "vllm-lru"
HBM_POLICIES = (HBM_POLICY, "vllm-forecast")

_MEMORY_SHARE = 1.0  # its cache grows into all that is left, on CUDA and ROCm
_CONTEXT_MARGIN = 1.1
_PLUGIN_MODULE = "kvtune.engines.vllm_plugin"
_LRU, _ARC, _PLUGIN = "vllm-offload-lru", "vllm-offload-arc", "vllm-offload-forecast"
_POLICY_KEYS = {
    _LRU: {},
    _ARC: {"eviction_policy": "arc"},
    _PLUGIN: {
        "eviction_policy": "ForecastPolicy",
        "cache_policy_module_path": _PLUGIN_MODULE,
    },
}
_DRAM_CHOICES = (_LRU, f"{_LRU}:store_threshold=2", _ARC, f"{_ARC}:store_threshold=2", _PLUGIN)
_CONNECTOR_PARAMETERS = ("store_threshold", "max_tracker_size")
_FOLDERS: dict[str, tuple[str, str]] = {
    Medium.SSD: (flags.SSD_PATH, flags.SSD_PATH_NOTE),
    Medium.SHARED: (flags.SHARED_PATH, flags.SHARED_PATH_NOTE),
}
_GPUDIRECT_NOTE = (
    "Without DRAM, vLLM reaches files only through GPUDirect Storage, and won't start unless the "
    "driver and the file system support that."
)
_PLUGIN_NOTE = "Install kvtune beside vLLM, which imports the plug-in from it."
_TRANSFER_ROLES = {Role.PREFILL: "kv_producer", Role.DECODE: "kv_consumer"}


class Vllm(Engine):
    title = VERSION
    page_tokens = VLLM_BLOCK_TOKENS

    @classmethod
    def default_batching(cls, gpu: Gpu) -> Batching:
        return default_batching(gpu)

    @classmethod
    def page_tokens_for(cls, replica: Replica) -> int:
        """Sparse kernels and context parallelism enlarge the blocks of a dense model too."""
        if replica.model.is_hybrid:
            return cls.page_tokens
        return slot_layout(replica, cls.page_tokens).groups[0].block_tokens

    @classmethod
    def memory_rules(cls, replica: Replica, tiers: Collection[str]) -> MemoryRules:
        """Ranks share a latent through shared memory, which ROCm uses only above an SSD."""
        has_files = bool(_FOLDERS.keys() & tiers)
        is_shared = Medium.DRAM in tiers and (has_files or not replica.gpu.is_amd)
        single = (Medium.DRAM, *_FOLDERS) if is_shared and replica.dcp == 1 else ()
        return MemoryRules(_MEMORY_SHARE, single_copy_tiers=frozenset(single))

    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        policies = {Medium.HBM: HBM_POLICY, Medium.DRAM: _LRU, Medium.SSD: _LRU}
        shared = {Medium.SHARED: _shared_policy(capacities_blocks)}
        return tiers.plan_of(capacities_blocks, {**policies, **shared})

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        if level == 0:
            return tuned_pools(self, plan)
        choices = list(_DRAM_CHOICES) if plan.names[level] == Medium.DRAM else []
        choices += mooncake.choices() if plan.tiers[level].is_shared else ()
        return tiers.accepted_others(self, plan, (plan.with_policy(level, c) for c in choices))

    def refusal(self, plan: Plan) -> str | None:
        allowed = {Medium.HBM: HBM_POLICIES, Medium.DRAM: list(_POLICY_KEYS), Medium.SSD: [_LRU]}
        allowed[Medium.SHARED] = [_shared_policy(plan.names)]
        if plan.names[1:] == (Medium.SSD, Medium.SHARED):
            return f"{VERSION} has two tiers of files only below DRAM. Add --dram."
        if self.replica.gpu.is_amd and _folder_tiers(plan) and Medium.DRAM not in plan.names:
            return (
                f"Without DRAM, {VERSION} reaches files through GPUDirect Storage, which only "
                "NVIDIA's GPUs have. Add --dram, or use --engine lmcache."
            )
        return (
            expert_refusal(self.replica)
            or tiers.policy_refusal(VERSION, plan, allowed)
            or tiers.placement_refusal(VERSION, plan, plan.names[1:])
            or _parameter_refusal(plan)
        )

    def launch(self, plan: Plan, role: Role = Role.BOTH) -> Launch:
        launch = Launch(VERSION, [], {}, [], flags.replica_notes(self.replica), PROGRAM)
        add_pool_args(self, plan, launch)
        connectors = []
        if _has_mooncake(plan):
            launch.environment["MOONCAKE_CONFIG_PATH"] = "/path/to/mooncake.json"
            launch.shared_store = mooncake.master_command(plan.tiers[-1])
            launch.notes.append(mooncake.size_note(self, plan.tiers[-1]))
            connectors.append(connector("MooncakeStoreConnector"))
        elif keys := self._offloading_keys(plan, role, launch):
            connectors.append(connector("OffloadingConnector", keys))
        launch.args += connector_args(connectors, role)
        return launch

    def with_hints(self, plan: Plan) -> tuple[Plan, str]:
        for level, tier in enumerate(plan.tiers):
            if tier.policy.info.name in (HBM_POLICIES[1], _PLUGIN):
                plan = plan.with_policy(level, f"{tier.policy.text}:hints=true")
        return plan, f'"vllm_xargs": {{"{LAST_TURN_HINT}": 1}}'

    def kv_event_args(self) -> list[str]:
        return flags.json_flag("--kv-events-config", {"enable_kv_cache_events": True})

    def caveats(self, plan: Plan, written_bytes_per_s: Mapping[str, float]) -> list[Notice]:
        notices: list[Notice] = []
        if Medium.DRAM in plan.names:
            notices += tiers.single_copy_notices(self, "vLLM", plan.names[1:])
        elif _folder_tiers(plan):
            notices.append(Notice("needs_gpudirect_storage", _GPUDIRECT_NOTE))
        for name in _folder_tiers(plan):
            notices.append(self._unbounded_notice(name, plan, written_bytes_per_s[name]))
        return notices

    def _offloading_keys(self, plan: Plan, role: Role, launch: Launch) -> dict[str, Any]:
        """It adds to `launch` all that doesn't go into the connector's configuration."""
        dram, folders = plan.by_name.get(Medium.DRAM), [_FOLDERS[n] for n in _folder_tiers(plan)]
        launch.notes += [note for _, note in folders]
        if not dram:
            launch.notes += [_GPUDIRECT_NOTE] * bool(folders)
            return {"spec_name": "FSOffloadingSpec", "root_dir": folders[0][0]} if folders else {}
        keys, size_bytes = self._dram_keys(dram), tiers.pooled_bytes(self, dram, Medium.DRAM)
        if role is Role.BOTH:
            launch.args += ["--kv-offloading-size", flags.gib_text(size_bytes)]
            ranks = "each attention rank" if self.replica.attention_dp > 1 else "all ranks together"
            launch.notes.append(f"--kv-offloading-size is in GiB, for {ranks}.")
        else:  # that flag would replace the connector that sends KV on
            keys["cpu_bytes_to_use"] = size_bytes
        shared_bytes = size_bytes * self.replica.attention_dp
        launch.notes.append(
            f"vLLM keeps its DRAM tier in /dev/shm, which needs {format_bytes(shared_bytes)} free "
            "for each server (in a container, --shm-size or a memory-backed volume)."
        )
        if dram.policy.info.name == _PLUGIN:
            _set_up_plugin(self, launch)
        if folders:
            below = [{"type": "fs", "root_dir": path} for path, _ in folders]
            keys |= {"spec_name": "TieringOffloadingSpec", "secondary_tiers": below}
        return keys

    def _dram_keys(self, dram: TierSpec) -> dict[str, Any]:
        keys: dict[str, Any] = _POLICY_KEYS[dram.policy.info.name] | dict(dram.policy.arguments)
        chunks_per_block = self.block_tokens // VLLM_BLOCK_TOKENS
        if keys.get("store_threshold", 0) > 1 and chunks_per_block > 1 and not self.hybrid:
            # The simulated tracker counts the trace's blocks, so the real one needs more entries.
            entries = tiers.policy_settings(dram.policy)["max_tracker_size"]
            keys["max_tracker_size"] = entries * chunks_per_block
        return keys

    def _unbounded_notice(self, name: str, plan: Plan, written_bytes_per_s: float) -> Notice:
        size_bytes = tiers.pooled_bytes(self, plan.by_name[name], name)
        pace = "will fill up"
        if written_bytes_per_s > 0:
            pace = f"fills in about {format_duration(size_bytes / written_bytes_per_s)}"
        return Notice(
            f"{name}_unbounded",
            f"{VERSION} deletes nothing from disk, and {format_bytes(size_bytes)} {pace}. It is "
            "simulated as LRU: clean the folder yourself, or use --engine lmcache.",
        )


def tuned_pools(engine: Engine, plan: Plan) -> list[Plan]:
    pool_tokens = plan.tiers[0].capacity_blocks * engine.block_tokens
    choices = knob_choices(engine.hybrid, pool_tokens) if engine.hybrid else ()
    knobs = dict(plan.tiers[0].policy.knobs)
    policies = (PolicySpec.parse(name).with_knobs(knobs) for name in HBM_POLICIES)
    others = [plan.changed(0, policy=policy) for policy in policies]
    return tiers.accepted_others(engine, plan, others + tiers.with_each_knob(plan, choices))


def add_pool_args(engine: Engine, plan: Plan, launch: Launch) -> None:
    top = plan.tiers[0]
    launch.args += replica_args(engine.replica) + knob_args(dict(top.policy.knobs))
    if not _holds_context(engine, top):
        launch.args += ["--max-model-len", "auto"]
        launch.notes.append(
            "vLLM won't start unless HBM holds the model's whole context. --max-model-len auto "
            "shortens the context to what fits."
        )
    if top.policy.info.name != HBM_POLICY:
        launch.args += ["--scheduler-cls", f"{_PLUGIN_MODULE}.ForecastScheduler"]
        _set_up_plugin(engine, launch)


def _holds_context(engine: Engine, top: TierSpec) -> bool:
    """Beside vLLM's null block. An estimate of the pool may be a little high."""
    replica, tokens = engine.replica, engine.replica.model.context_tokens
    needed_bytes = (tokens + engine.page_tokens_for(replica)) * replica.capacity_bytes_per_token
    if engine.hybrid:
        slots = int(slots_to_run(engine.hybrid, np.array([tokens]))[0]) + 1
        needed_bytes = slots * engine.hybrid.layout.groups[0].slot_bytes
    pool_bytes = tiers.rank_bytes(engine, top) * replica.tp
    return tokens > 0 and pool_bytes >= _CONTEXT_MARGIN * needed_bytes


def _set_up_plugin(engine: Engine, launch: Launch) -> None:
    launch.environment |= environment_for(engine.replica.model)
    launch.notes += [_PLUGIN_NOTE] * (_PLUGIN_NOTE not in launch.notes)


def replica_args(replica: Replica) -> list[str]:
    sizes = {
        "--tensor-parallel-size": replica.tp,
        "--data-parallel-size": replica.attention_dp,
        "--decode-context-parallel-size": replica.dcp,
    }
    args = flags.changed_args(sizes) + ["--enable-expert-parallel"] * (replica.ep > 1)
    if replica.memory_share:
        args += ["--gpu-memory-utilization", str(replica.memory_share)]
    return args + flags.dtype_args(
        replica,
        fp8_kv=VLLM_FP8_KV,
        fp8_weights="fp8_per_tensor",
        state_flag="--mamba-ssm-cache-dtype",
    )


def expert_refusal(replica: Replica) -> str | None:
    gpus = replica.server_gpus
    if replica.ep in (1, gpus):
        return None
    return f"{VERSION} spreads experts over all of a server's GPUs or none. Use --ep {gpus} or 1."


def connector(
    name: str, keys: Mapping[str, Any] | None = None, kv_role: str = "kv_both"
) -> dict[str, Any]:
    extra = {"kv_connector_extra_config": keys} if keys else {}
    return {"kv_connector": name, "kv_role": kv_role} | extra


def connector_args(connectors: list[dict[str, Any]], role: Role) -> list[str]:
    """`connectors` are those of the lower tiers."""
    if role is not Role.BOTH:
        connectors = [connector("NixlConnector", kv_role=_TRANSFER_ROLES[role]), *connectors]
    if len(connectors) > 1:
        connectors = [connector("MultiConnector", {"connectors": connectors})]
    return flags.json_flag("--kv-transfer-config", connectors[0]) if connectors else []


def _shared_policy(tier_names: Collection[str]) -> str:
    """Of two connectors, only the first with any hit serves. So below DRAM the store is files."""
    return _LRU if Medium.DRAM in tier_names else mooncake.POLICY


def _has_mooncake(plan: Plan) -> bool:
    return plan.has_shared_tier and Medium.DRAM not in plan.names


def _folder_tiers(plan: Plan) -> list[str]:
    return [] if _has_mooncake(plan) else [name for name in plan.names if name in _FOLDERS]


def _parameter_refusal(plan: Plan) -> str | None:
    for tier in plan.tiers[:-1] if _has_mooncake(plan) else plan.tiers:
        arguments = dict(tier.policy.arguments)
        if _folder_tiers(plan) and arguments.get("store_threshold", 0) > 1:
            return f"{VERSION} rejects store_threshold where there is an SSD or a shared tier."
        if unknown := [key for key in arguments if key not in _CONNECTOR_PARAMETERS]:
            return f"{VERSION} has no setting for {unknown[0]} in {tier.policy.text}."
    return None
