"""One copy of a model on its GPUs."""

from dataclasses import dataclass, replace

from kvtune.errors import InputError
from kvtune.models.gpus import Gpu
from kvtune.models.kv_groups import KvGroup
from kvtune.models.model import Model
from kvtune.records.common import ModelSummary, Notice, Settings
from kvtune.records.media import Medium
from kvtune.units import GIB, format_bytes

USABLE_MEMORY_SHARE = 0.92
WORKSPACE_BYTES_PER_GPU = 4 * GIB  # activations, CUDA graphs and communication buffers
LEAST_USEFUL_KV_TOKENS = 4096


@dataclass(frozen=True)
class Replica:
    """A model split over `tp` GPUs. Every size is summed over them."""

    model: Model
    gpu: Gpu
    tp: int = 1
    kv_dtype: str = "bf16"
    ranks_share_offload: bool = False  # so a latent KV, the same on every rank, is offloaded once
    state_dtype: str = "auto"  # or float32: of a recurrent layer's matrix

    def __post_init__(self) -> None:
        self.model.kv_bytes_per_token(self.kv_dtype, self.tp)  # refuses a bad dtype or tp

    @property
    def kv_bytes_per_token(self) -> int:
        return self.model.kv_bytes_per_token(self.kv_dtype, self.tp)

    def layer_bytes(self, group: KvGroup) -> int:
        """What one layer of `group` takes for a token, or for a state if it is recurrent."""
        if self.model.recurrent and not group.is_attention:
            return self.model.recurrent.state_bytes(self.state_dtype == "float32")
        return self.model.layer_kv_bytes(group, self.kv_dtype, self.tp)

    def bytes_per_token_in(self, tier: str) -> int:
        is_kept_once = tier != Medium.HBM and self.ranks_share_offload and self.model.latent
        return self.kv_bytes_per_token // self.tp if is_kept_once else self.kv_bytes_per_token

    def hbm_for_kv_bytes(self) -> int:
        """Estimate the GPU memory that is left for the KV cache."""
        if self._fits():
            return self._spare_bytes()
        tp = next((tp for tp in self.model.tp_choices() if replace(self, tp=tp)._fits()), None)
        remedy = f"Use --tp {tp}" if tp else "No --tp fits: use a larger --gpu"
        raise InputError(
            f"{self.model.name} doesn't fit on {self.tp} x {self.gpu.name}: its weights "
            f"({format_bytes(self.model.weight_bytes)}) and working memory leave no room for a KV "
            f"cache in {format_bytes(self.tp * self.gpu.memory_bytes)}. "
            f"{remedy}, or give the cache's real size with --hbm."
        )

    def hbm_estimate_notice(self) -> Notice:
        return Notice(
            "hbm_estimated",
            f"HBM for the KV cache is estimated at {format_bytes(self.hbm_for_kv_bytes())}: "
            f"{USABLE_MEMORY_SHARE:.0%} of {self.tp} x {format_bytes(self.gpu.memory_bytes)}, "
            f"less {format_bytes(self.model.weight_bytes)} of weights and "
            f"{format_bytes(WORKSPACE_BYTES_PER_GPU)} of working memory a GPU. Your engine logs "
            "the true size at start-up (in vLLM, also num_gpu_blocks x block_size of the metric "
            "vllm:cache_config_info): give it like --hbm 300000tokens.",
        )

    def overfull_notices(self, kv_bytes: int) -> list[Notice]:
        """Warn of a stated cache size that these GPUs can't have."""
        memory_bytes = self.tp * self.gpu.memory_bytes
        message = (
            f"{format_bytes(self.model.weight_bytes)} of weights and {format_bytes(kv_bytes)} of "
            f"KV cache don't fit on {self.tp} x {self.gpu.name} ({format_bytes(memory_bytes)}). "
            "Times are for those GPUs all the same: check --tp and --gpu."
        )
        fits = self.model.weight_bytes + kv_bytes <= memory_bytes
        return [] if fits else [Notice("hbm_overfull", message)]

    def summary(self) -> ModelSummary:
        return ModelSummary(self.model.name, self.kv_bytes_per_token)

    def settings(self) -> Settings:
        return {
            "model": self.model.name,
            "model_source": self.model.source,
            "gpu": self.gpu.name,
            "tp": self.tp,
            "kv_dtype": self.kv_dtype,
            "gpu_memory_bytes": self.gpu.memory_bytes,
            "weight_bytes": self.model.weight_bytes,
            "active_weights": self.model.active_weights,
        }

    def warnings(self) -> tuple[Notice, ...]:
        notices = list(self.model.approximations)
        if self.tp > self.model.kv_heads:
            notices.append(self._replication_notice())
        if self.kv_dtype in ("int8", "int4"):
            message = f"the scales of an {self.kv_dtype} cache aren't counted; they add a few %."
            notices.append(Notice("kv_scales_not_counted", message))
        return tuple(notices)

    def _replication_notice(self) -> Notice:
        model = self.model
        held = "its latent KV" if model.latent else f"each of its {model.kv_heads} KV heads"
        where = (
            "in every tier. If your engine offloads just one copy, give --dram and --ssd in tokens"
            if self.bytes_per_token_in(Medium.DRAM) == self.kv_bytes_per_token
            else "in HBM"
        )
        return Notice(
            "kv_replicated",
            f"{model.name}: at --tp {self.tp}, {self.tp // model.kv_heads} GPUs hold a copy of "
            f"{held}, so a token takes {self.kv_bytes_per_token:,} bytes instead of "
            f"{model.kv_bytes_per_token(self.kv_dtype):,} {where}.",
        )

    def _spare_bytes(self) -> int:
        per_gpu = int(self.gpu.memory_bytes * USABLE_MEMORY_SHARE) - WORKSPACE_BYTES_PER_GPU
        return self.tp * per_gpu - self.model.weight_bytes

    def _fits(self) -> bool:
        return self._spare_bytes() >= LEAST_USEFUL_KV_TOKENS * self.kv_bytes_per_token
