"""vLLM with its own offloading connector."""

from collections.abc import Collection, Mapping
from typing import Any

from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines import flags, tiers
from kvtune.engines.engine import Batching, Engine
from kvtune.engines.vllm.batching import default_batching
from kvtune.engines.vllm.hybrid import knob_args, knob_choices
from kvtune.engines.vllm.layout import slot_layout
from kvtune.engines.vllm.rules import VLLM_BLOCK_TOKENS
from kvtune.models.gpus import Gpu
from kvtune.models.memory import MemoryRules
from kvtune.models.replica import Replica
from kvtune.plugins.vllm.settings import environment_for
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.records.recommendation import Launch
from kvtune.units import format_bytes, format_duration

VERSION = "vLLM 0.35.0"
PROGRAM = ["vllm", "serve", "MODEL"]
HBM_POLICY = "vllm-lru"

_MEMORY_SHARE = 1.0  # its cache grows into all that is left, on CUDA and ROCm
_LRU, _ARC, _PLUGIN = "vllm-offload-lru", "vllm-offload-arc", "vllm-offload-forecast"
_POLICY_KEYS = {
    _LRU: {},
    _ARC: {"eviction_policy": "arc"},
    _PLUGIN: {
        "eviction_policy": "ForecastPolicy",
        "cache_policy_module_path": "kvtune.engines.vllm_plugin",
    },
}
_DRAM_CHOICES = (_LRU, f"{_LRU}:store_threshold=2", _ARC, f"{_ARC}:store_threshold=2", _PLUGIN)
_CONNECTOR_PARAMETERS = ("store_threshold", "max_tracker_size")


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
        is_shared = Medium.DRAM in tiers and (Medium.SSD in tiers or not replica.gpu.is_amd)
        single = (Medium.DRAM, Medium.SSD) if is_shared and replica.dcp == 1 else ()
        return MemoryRules(_MEMORY_SHARE, single_copy_tiers=frozenset(single))

    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        return tiers.plan_of(
            capacities_blocks, {Medium.HBM: HBM_POLICY, Medium.DRAM: _LRU, Medium.SSD: _LRU}
        )

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        if level == 0:
            return tuned_pools(self, plan)
        choices = list(_DRAM_CHOICES) if plan.names[level] == Medium.DRAM else []
        # The plug-in takes a resume point for a prefix of the next, so it wouldn't do as simulated.
        choices = [choice for choice in choices if not (self.hybrid and choice == _PLUGIN)]
        return tiers.accepted_others(self, plan, (plan.with_policy(level, c) for c in choices))

    def refusal(self, plan: Plan) -> str | None:
        allowed = {Medium.HBM: [HBM_POLICY], Medium.DRAM: list(_POLICY_KEYS), Medium.SSD: [_LRU]}
        return (
            expert_refusal(self.replica)
            or tiers.policy_refusal(VERSION, plan, allowed)
            or tiers.placement_refusal(VERSION, plan, (Medium.DRAM, Medium.SSD))
            or _parameter_refusal(plan)
        )

    def launch(self, plan: Plan) -> Launch:
        dram, has_ssd = plan.by_name.get(Medium.DRAM), Medium.SSD in plan.names
        args, notes = replica_args(self.replica), flags.replica_notes(self.replica)
        args += knob_args(dict(plan.tiers[0].policy.knobs))
        environment = {}
        if dram:
            size_bytes = tiers.pooled_bytes(self, dram, Medium.DRAM)
            args += ["--kv-offloading-size", flags.gib_text(size_bytes)]
            ranks = "each attention rank" if self.replica.attention_dp > 1 else "all ranks together"
            notes.append(f"--kv-offloading-size is in GiB, for {ranks}.")
        if dram and dram.policy.info.name == _PLUGIN:
            environment = environment_for(self.replica.model)
            notes.append("Install kvtune beside vLLM, which imports the policy from it.")
        keys = self._dram_keys(dram) if dram else {}
        keys |= _ssd_keys(below_dram=bool(dram)) if has_ssd else {}
        if keys:
            args += connector_args("OffloadingConnector", keys)
        if has_ssd:
            notes.append(flags.SSD_PATH_NOTE)
        return Launch(VERSION, args, environment, [], notes, PROGRAM)

    def caveats(self, plan: Plan, written_bytes_per_s: Mapping[str, float]) -> list[Notice]:
        notices: list[Notice] = []
        if Medium.DRAM in plan.names:
            notices += tiers.single_copy_notices(self, "vLLM", plan.names[1:])
        if ssd := plan.by_name.get(Medium.SSD):
            notices.append(self._unbounded_notice(ssd, written_bytes_per_s[Medium.SSD]))
        return notices

    def _dram_keys(self, dram: TierSpec) -> dict[str, Any]:
        keys: dict[str, Any] = _POLICY_KEYS[dram.policy.info.name] | dict(dram.policy.arguments)
        chunks_per_block = self.block_tokens // VLLM_BLOCK_TOKENS
        if keys.get("store_threshold", 0) > 1 and chunks_per_block > 1 and not self.hybrid:
            # The simulated tracker counts the trace's blocks, so the real one needs more entries.
            entries = tiers.policy_settings(dram.policy)["max_tracker_size"]
            keys["max_tracker_size"] = entries * chunks_per_block
        return keys

    def _unbounded_notice(self, ssd: TierSpec, written_bytes_per_s: float) -> Notice:
        size_bytes = tiers.pooled_bytes(self, ssd, Medium.SSD)
        pace = "will fill up"
        if written_bytes_per_s > 0:
            pace = f"fills in about {format_duration(size_bytes / written_bytes_per_s)}"
        return Notice(
            "ssd_unbounded",
            f"{VERSION} deletes nothing from disk, and {format_bytes(size_bytes)} {pace}. It is "
            "simulated as LRU: clean the folder yourself, or use --engine lmcache.",
        )


def tuned_pools(engine: Engine, plan: Plan) -> list[Plan]:
    pool_tokens = plan.tiers[0].capacity_blocks * engine.block_tokens
    choices = knob_choices(engine.hybrid, pool_tokens) if engine.hybrid else ()
    return tiers.accepted_others(engine, plan, tiers.with_each_knob(plan, choices))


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
        replica, fp8_kv="fp8", fp8_weights="fp8_per_tensor", state_flag="--mamba-ssm-cache-dtype"
    )


def expert_refusal(replica: Replica) -> str | None:
    gpus = replica.server_gpus
    if replica.ep in (1, gpus):
        return None
    return f"{VERSION} spreads experts over all of a server's GPUs or none. Use --ep {gpus} or 1."


def connector_args(connector: str, keys: Mapping[str, Any]) -> list[str]:
    config = {"kv_connector": connector, "kv_role": "kv_both"}
    extra = {"kv_connector_extra_config": keys} if keys else {}
    return flags.json_flag("--kv-transfer-config", config | extra)


def _parameter_refusal(plan: Plan) -> str | None:
    for tier in plan.tiers:
        arguments = dict(tier.policy.arguments)
        if Medium.SSD in plan.names and arguments.get("store_threshold", 0) > 1:
            return f"{VERSION} rejects store_threshold where there is an SSD tier."
        if unknown := [key for key in arguments if key not in _CONNECTOR_PARAMETERS]:
            return f"{VERSION} has no setting for {unknown[0]} in {tier.policy.text}."
    return None


def _ssd_keys(below_dram: bool) -> dict[str, Any]:
    if below_dram:
        tier = {"type": "fs", "root_dir": flags.SSD_PATH}
        return {"spec_name": "TieringOffloadingSpec", "secondary_tiers": [tier]}
    return {"spec_name": "FSOffloadingSpec", "root_dir": flags.SSD_PATH}
