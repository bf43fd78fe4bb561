"""vLLM with its own offloading connector."""

from collections.abc import Collection, Mapping
from typing import Any

from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines import flags, tiers
from kvtune.engines.engine import Batching, Engine, Role
from kvtune.engines.mooncake import store as mooncake
from kvtune.engines.vllm import hbm
from kvtune.engines.vllm.batching import default_batching
from kvtune.engines.vllm.connectors import connector, connector_args
from kvtune.engines.vllm.layout import slot_layout
from kvtune.engines.vllm.rules import VLLM_BLOCK_TOKENS
from kvtune.models.gpus import Gpu
from kvtune.models.memory import MemoryRules
from kvtune.models.replica import Replica
from kvtune.plugins.vllm.requests import LAST_TURN_HINT
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.records.recommendation import Launch
from kvtune.units import format_bytes, format_duration

VERSION = "vLLM 0.35.0"
PROGRAM = ["vllm", "serve", "MODEL"]

_MEMORY_SHARE = 1.0  # its cache grows into all that is left, on CUDA and ROCm
_LRU, _ARC, _PLUGIN = "vllm-offload-lru", "vllm-offload-arc", "vllm-offload-forecast"
_POLICY_KEYS = {
    _LRU: {},
    _ARC: {"eviction_policy": "arc"},
    _PLUGIN: {
        "eviction_policy": "ForecastPolicy",
        "cache_policy_module_path": hbm.PLUGIN_MODULE,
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
        policies = {Medium.HBM: hbm.DEFAULT_POLICY, Medium.DRAM: _LRU, Medium.SSD: _LRU}
        shared = {Medium.SHARED: _shared_policy(capacities_blocks)}
        return tiers.plan_of(capacities_blocks, {**policies, **shared})

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        if level == 0:
            return hbm.variants(self, plan)
        choices = list(_DRAM_CHOICES) if plan.names[level] == Medium.DRAM else []
        choices += mooncake.choices() if plan.tiers[level].is_shared else ()
        return tiers.accepted_others(self, plan, (plan.with_policy(level, c) for c in choices))

    def refusal(self, plan: Plan) -> str | None:
        allowed = {Medium.HBM: hbm.POLICIES, Medium.DRAM: list(_POLICY_KEYS), Medium.SSD: [_LRU]}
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
        hbm.add_args(self, plan, launch)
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
            if tier.policy.info.name in (hbm.PLUGIN_POLICY, _PLUGIN):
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
            hbm.set_up_plugin(self, launch)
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


def expert_refusal(replica: Replica) -> str | None:
    gpus = replica.server_gpus
    if replica.ep in (1, gpus):
        return None
    return f"{VERSION} spreads experts over all of a server's GPUs or none. Use --ep {gpus} or 1."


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
