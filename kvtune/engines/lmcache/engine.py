"""vLLM with an LMCache server, which holds the tiers below HBM."""

from collections.abc import Collection, Mapping
from typing import Any

from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines import flags, tiers
from kvtune.engines.engine import Role
from kvtune.engines.mooncake import store as mooncake
from kvtune.engines.vllm import engine as vllm
from kvtune.engines.vllm import hbm
from kvtune.engines.vllm.connectors import connector, connector_args
from kvtune.models.memory import MemoryRules
from kvtune.models.replica import Replica
from kvtune.records.common import Notice
from kvtune.records.media import Medium
from kvtune.records.recommendation import Launch
from kvtune.units import format_bytes

VERSION = f"{vllm.VERSION} with LMCache 0.5.7.post1"

_LRU, _MOONCAKE = "lmcache-lru", "lmcache-mooncake"
_CHOICES = (_LRU, f"{_LRU}:watermark=0.9:eviction_ratio=0.1")
_DRAM_FLAGS = {"watermark": "--eviction-trigger-watermark", "eviction_ratio": "--eviction-ratio"}
_SSD_KEYS = {"watermark": "trigger_watermark", "eviction_ratio": "eviction_ratio"}
_MEMORY_SHARE = 0.92  # with this connector, vLLM fixes its cache's size at start-up
# LMCache's own connector supports the manager, but can't be imported by this version of vLLM.
_MANAGER_OFF = "The LMCache connector turns vLLM's hybrid KV cache manager off"
_STAGING_GIB = "20"  # what the server allocates at start-up anyway


class Lmcache(vllm.Vllm):
    title = VERSION

    @classmethod
    def memory_rules(cls, replica: Replica, tiers: Collection[str]) -> MemoryRules:
        lower = frozenset(tiers) - {Medium.HBM}
        if not lower:  # no connector is launched
            return vllm.Vllm.memory_rules(replica, tiers)
        return MemoryRules(_MEMORY_SHARE, single_copy_tiers=lower)

    def default_plan(self, capacities_blocks: Mapping[str, int]) -> Plan:
        model, has_connector = self.replica.model, len(capacities_blocks) > 1
        is_whole = has_connector and model.is_hybrid and not model.recurrent
        top = hbm.DEFAULT_POLICY + ":hybrid_manager=False" * is_whole
        policies = {Medium.HBM: top, Medium.DRAM: _LRU, Medium.SSD: _LRU, Medium.SHARED: _MOONCAKE}
        return tiers.plan_of(capacities_blocks, policies)

    def variants(self, plan: Plan, level: int) -> list[Plan]:
        if level == 0:
            return hbm.variants(self, plan)
        choices = mooncake.choices(_MOONCAKE) if plan.tiers[level].is_shared else _CHOICES
        return tiers.accepted_others(self, plan, (plan.with_policy(level, c) for c in choices))

    def refusal(self, plan: Plan) -> str | None:
        allowed = {Medium.HBM: hbm.POLICIES, Medium.DRAM: [_LRU], Medium.SSD: [_LRU]}
        allowed[Medium.SHARED] = [_MOONCAKE]
        refusal = vllm.expert_refusal(self.replica) or tiers.policy_refusal(VERSION, plan, allowed)
        refusal = refusal or tiers.placement_refusal(VERSION, plan, plan.names[1:])
        return refusal or self._hybrid_refusal(plan)

    def launch(self, plan: Plan, role: Role = Role.BOTH) -> Launch:
        args: list[str] = []
        notes = flags.replica_notes(self.replica)
        launch = Launch(VERSION, args, {}, [], notes, vllm.PROGRAM)
        hbm.add_args(self, plan, launch)
        if len(plan.tiers) == 1:
            notes.append("HBM alone needs no LMCache server.")
            args += connector_args([], role)
            return launch
        by_name = plan.by_name
        server = ["lmcache", "server", "--eviction-policy", "LRU"]
        notes.append("Start the server first. Its sizes are in GiB, for all ranks together.")
        if Medium.DRAM in by_name:
            server += self._dram_args(by_name[Medium.DRAM])
            if len(plan.tiers) > 2:  # by default, DRAM drops what it has fetched from below
                server += ["--l2-prefetch-policy", "retain"]
        else:
            server += ["--l1-size-gb", _STAGING_GIB, "--l2-store-policy", "skip_l1"]
            notes.append(
                f"The {_STAGING_GIB} GiB of DRAM only stage what moves to and from the lower tiers."
            )
        if Medium.SSD in by_name:
            server += flags.json_flag("--l2-adapter", self._adapter(by_name[Medium.SSD]))
            notes.append(flags.SSD_PATH_NOTE)
        master = []
        if store := by_name.get(Medium.SHARED):
            adapter = {"type": "mooncake_store", "master_server_addr": mooncake.MASTER_ADDRESS}
            server += flags.json_flag("--l2-adapter", adapter)
            master = mooncake.master_command(store)
            notes.append(mooncake.size_note(self, store))
        args += connector_args([connector("LMCacheMPConnector")], role)
        return Launch(VERSION, args, launch.environment, server, notes, vllm.PROGRAM, master)

    def caveats(self, plan: Plan, written_bytes_per_s: Mapping[str, float]) -> list[Notice]:
        lower = plan.names[1:]
        by_name = plan.by_name
        return [
            *tiers.single_copy_notices(self, "LMCache", lower),
            *(
                self._watermark_notice(name, by_name[name])
                for name in lower
                if name != Medium.SHARED
            ),
        ]

    def _hybrid_refusal(self, plan: Plan) -> str | None:
        model, knobs = self.replica.model, dict(plan.tiers[0].policy.knobs)
        if len(plan.tiers) == 1 or not model.is_hybrid:
            return None
        if model.recurrent:
            return f"{_MANAGER_OFF}, and {model.name} can't start without it. Use --engine vllm."
        is_off = not knobs.get("hybrid_manager", True)
        return None if is_off else f"{_MANAGER_OFF}, so HBM needs hybrid_manager=False."

    def layout_notices(self, plan: Plan) -> list[Notice]:
        replica = self.replica
        notice = Notice(
            "hybrid_manager_off",
            f"{_MANAGER_OFF}, so all layers of {replica.model.name} keep every token: "
            f"{replica.capacity_bytes_per_token:,} bytes each, not {replica.kv_bytes_per_token:,}. "
            "The figures count that. vLLM's own connector keeps it on: compare --engine vllm.",
        )
        return [notice] if self.hybrid and len(plan.tiers) > 1 else []

    def _server_bytes(self, tier: TierSpec, name: str) -> int:
        return tiers.pooled_bytes(self, tier, name) * self.replica.attention_dp

    def _dram_args(self, dram: TierSpec) -> list[str]:
        args = ["--l1-size-gb", flags.gib_text(self._server_bytes(dram, Medium.DRAM))]
        for parameter, value in dram.policy.arguments:
            args += [_DRAM_FLAGS[parameter], str(value)]
        return args

    def _adapter(self, ssd: TierSpec) -> dict[str, Any]:
        settings = {_SSD_KEYS[parameter]: value for parameter, value in ssd.policy.arguments}
        return {
            "type": "fs_native",
            "base_path": flags.SSD_PATH,
            "max_capacity_gb": float(flags.gib_text(self._server_bytes(ssd, Medium.SSD))),
            "eviction": {"eviction_policy": "LRU"} | settings,
        }

    def _watermark_notice(self, name: str, tier: TierSpec) -> Notice:
        settings = tiers.policy_settings(tier.policy)
        most, dropped = settings["watermark"], settings["eviction_ratio"]
        least, size_bytes = most * (1 - dropped), tiers.pooled_bytes(self, tier, name)
        return Notice(
            "watermark_eviction",
            f"LMCache drops {dropped:.0%} of its chunks once {name.upper()} is {most:.0%} full, "
            f"so it keeps {100 * least:.0f} to {most:.0%} of {format_bytes(size_bytes)}: "
            f"{format_bytes(least * size_bytes)} to {format_bytes(most * size_bytes)}. "
            "The simulation does the same.",
        )
