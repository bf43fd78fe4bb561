"""One scheduler and its KV cache, on their GPUs."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil

import numpy as np

from kvtune.errors import InputError, unknown_name
from kvtune.models import memory
from kvtune.models.gpus import Gpu
from kvtune.models.kv_bytes import KvFormat
from kvtune.models.kv_groups import Counts, Floats, KvGroup
from kvtune.models.memory import MemoryRules
from kvtune.models.model import Model
from kvtune.records.common import ModelSummary, Notice, Settings
from kvtune.records.media import OWN_MEDIA
from kvtune.units import format_bytes

LEAST_USEFUL_KV_TOKENS = 4096
STATE_DTYPES = ("auto", "float32")
# vLLM's kernels on these read a sparse model's fp8 latent without DeepSeek's scales.
_PLAIN_LATENT_GPUS = ("blackwell", "cdna3", "cdna4")


@dataclass(frozen=True)
class Replica:
    """A model split over `tp` GPUs. Every size is summed over them.

    A server with data-parallel attention is `attention_dp` replicas: each has its own requests,
    cache and attention weights, and they divide the routed experts among them.
    """

    checkpoint: Model
    gpu: Gpu
    tp: int = 1
    kv_dtype: str = ""  # empty: the checkpoint's
    weight_dtype: str | None = None  # None: the checkpoint's
    state_dtype: str = "auto"  # of a recurrent layer's matrix
    ep: int = 1
    attention_dp: int = 1
    dcp: int = 1
    memory_share: float | None = None  # None: the engine's
    rules: MemoryRules = field(default_factory=MemoryRules)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kv_dtype", self.model.kv_format(self.kv_dtype, self.tp).dtype)
        if self.state_dtype not in STATE_DTYPES:
            raise unknown_name("state dtype", self.state_dtype, STATE_DTYPES)
        if problem := self._expert_problem() or self._context_problem():
            raise InputError(problem)

    @cached_property
    def model(self) -> Model:
        """The checkpoint in the type in which it is served."""
        dtype = self.weight_dtype
        return self.checkpoint.with_weight_dtype(dtype) if dtype else self.checkpoint

    @property
    def server_gpus(self) -> int:
        return self.tp * self.attention_dp

    @property
    def kv_format(self) -> KvFormat:
        scaled_latent = self.gpu.architecture not in _PLAIN_LATENT_GPUS
        return KvFormat(self.kv_dtype, self.tp, self.dcp, scaled_latent)

    @cached_property
    def kv_bytes_per_token(self) -> int:
        return self.model.token_bytes(self.kv_format)

    @property
    def capacity_bytes_per_token(self) -> int:
        """With its share of padding and of any pools that the engine sizes in proportion."""
        return round(self.kv_bytes_per_token * self.rules.capacity_factor)

    def layer_bytes(self, group: KvGroup) -> int:
        """What one layer of `group` takes for a token, or for a state if it is recurrent."""
        if self.model.recurrent and not group.is_attention:
            return self.model.recurrent.state_bytes(self.tp, self.state_dtype == "float32")
        return ceil(self.kv_format.token_bytes(group, self.model.attention_of(group)))

    def copies_saved_in(self, tier: str) -> int:
        """How many times fewer bytes this tier takes than HBM does for the same cache."""
        is_latent_only = self.model.latent and not self.model.recurrent
        is_kept_once = is_latent_only and tier in self.rules.single_copy_tiers
        return self.tp // self.dcp if is_kept_once else 1

    def bytes_per_token_in(self, tier: str) -> int:
        return -(-self.capacity_bytes_per_token // self.copies_saved_in(tier))

    @property
    def weight_bytes(self) -> int:
        """What its GPUs hold of the weights, with the matrices that every rank has whole."""
        weights = self.model.weights(self.tp)
        routed_bytes = sum(each.size_bytes for each in weights if each.part == "experts")
        others_bytes = sum(each.size_bytes for each in weights) - routed_bytes
        return round(others_bytes + routed_bytes / self.attention_dp)

    def step_weight_bytes(self, tokens: Counts | Floats) -> Floats:
        """Return the weights that a step of `tokens` reads, if each picks its experts at random.

        Data-parallel ranks are taken to be equally busy, and all their tokens reach these experts.
        """
        weights, experts = self.model.unsplit_weights, self.model.experts
        routed_bytes = sum(each.size_bytes for each in weights if each.part == "experts")
        common_bytes = sum(each.active_bytes for each in weights if each.part != "experts")
        missed_share = 1 - experts.per_token / experts.count if experts else 1.0
        reached_share = 1 - missed_share ** (tokens.astype(np.float64) * self.attention_dp)
        return common_bytes + reached_share * routed_bytes / self.attention_dp

    def decode_bytes(self, tokens: Counts) -> Floats:
        """Return the KV that a token reads after `tokens`, and the states that it rewrites."""
        states = (
            g.layers * self.layer_bytes(g) for g in self.model.kv_groups if not g.is_attention
        )
        return self.model.decode_kv_bytes(tokens, self.kv_format) + 2 * sum(states)

    def held_bytes(self, tokens: Counts) -> Floats:
        """Return what a request needs to go on after `tokens`: its KV, windows and states."""
        held = np.zeros(len(tokens))
        for group in self.model.kv_groups:
            entries = np.minimum(tokens, group.window_tokens) if group.window_tokens else tokens
            held += group.layers * self.layer_bytes(group) * (entries if group.is_attention else 1)
        return held

    def hbm_for_kv_bytes(self) -> int:
        """Estimate the GPU memory that is left for the KV cache."""
        if self._fits():
            return self._spare_bytes()
        choices = (tp for tp in self.model.tp_choices() if tp > self.tp)
        tp = next((tp for tp in choices if replace(self, tp=tp, ep=1, dcp=1)._fits()), None)
        remedy = f"Use --tp {tp}" if tp else "No --tp fits: use a larger --gpu"
        raise InputError(
            f"{self.model.name} doesn't fit on {self.tp} x {self.gpu.name}: its weights "
            f"({format_bytes(self.weight_bytes)}) and working memory leave no room for a KV "
            f"cache in {self._share:.0%} of {format_bytes(self.tp * self.gpu.memory_bytes)}. "
            f"{remedy}, or give the cache's real size with --hbm."
        )

    def hbm_estimate_notice(self) -> Notice:
        allowed_bytes = int(self.gpu.memory_bytes * self._share)
        return Notice(
            "hbm_estimated",
            f"HBM for the KV cache is estimated at {format_bytes(self.hbm_for_kv_bytes())}: "
            f"{self._share:.0%} of {self.tp} x {format_bytes(self.gpu.memory_bytes)}, "
            f"less {format_bytes(self.weight_bytes)} of weights and "
            f"{format_bytes(allowed_bytes - self._usable_bytes_per_gpu)} of working memory a GPU. "
            "Give what your engine reports instead: num_gpu_blocks of vLLM's metric "
            "vllm:cache_config_info as --num-gpu-blocks, or SGLang's max_total_num_tokens like "
            "--hbm 300000tokens.",
        )

    def overfull_notices(self, kv_bytes: int) -> list[Notice]:
        """Warn of a stated cache size that these GPUs can't have."""
        memory_bytes = self.tp * self.gpu.memory_bytes
        message = (
            f"{format_bytes(self.weight_bytes)} of weights and {format_bytes(kv_bytes)} of "
            f"KV cache don't fit on {self.tp} x {self.gpu.name} ({format_bytes(memory_bytes)}). "
            "Times are for those GPUs all the same: check --tp and --gpu."
        )
        fits = self.weight_bytes + kv_bytes <= memory_bytes
        return [] if fits else [Notice("hbm_overfull", message)]

    def summary(self) -> ModelSummary:
        return ModelSummary(self.model.name, self.kv_bytes_per_token, self.model.weight_bytes)

    def settings(self) -> Settings:
        """A null `weight_dtype` or `gpu_memory_utilization` is the checkpoint's or the engine's."""
        return {
            "model": self.model.name,
            "model_source": self.model.source,
            "model_description": self.model.description,
            "gpu": self.gpu.name,
            "tp": self.tp,
            "ep": self.ep,
            "attention_dp": self.attention_dp,
            "dcp": self.dcp,
            "kv_dtype": self.kv_dtype,
            "weight_dtype": self.weight_dtype,
            "state_dtype": self.state_dtype,
            "gpu_memory_utilization": self.memory_share,
            "gpu_memory_bytes": self.gpu.memory_bytes,
            "weight_bytes": self.model.weight_bytes,
            "active_weights": self.model.active_weights,
        }

    def warnings(self) -> tuple[Notice, ...]:
        notices = list(self.model.approximations)
        if self.tp > self.model.kv_heads * self.dcp:
            notices.append(self._replication_notice())
        if self.attention_dp > 1:
            message = (
                f"Each of a server's {self.attention_dp} attention ranks has its own cache, so it "
                f"counts as a replica of {self.tp} x {self.gpu.name}, and sizes are a rank's. The "
                "router has to pick ranks. That they wait for each other in every step isn't timed."
            )
            notices.append(Notice("attention_dp", message))
        if self.kv_dtype in ("int8", "int4"):
            message = f"the scales of an {self.kv_dtype} cache aren't counted; they add a few %."
            notices.append(Notice("kv_scales_not_counted", message))
        return tuple(notices)

    def _replication_notice(self) -> Notice:
        model = self.model
        held = "its latent KV" if model.latent else f"each of its {model.kv_heads} KV heads"
        single = [tier.upper() for tier in OWN_MEDIA if self.copies_saved_in(tier) > 1]
        where = f"in all but {' and '.join(single)}" if single else "in every tier"
        return Notice(
            "kv_replicated",
            f"{model.name}: at --tp {self.tp}, {self.tp // model.kv_heads // self.dcp} GPUs hold a "
            f"copy of {held}, so a token takes {self.kv_bytes_per_token:,} bytes instead of "
            f"{model.token_bytes(replace(self.kv_format, tp=1, dcp=1)):,} {where}.",
        )

    def _expert_problem(self) -> str | None:
        name, experts = self.model.name, self.model.experts
        if not experts and max(self.ep, self.attention_dp) > 1:
            return f"{name} has no experts for --ep or --attention-dp to divide. Use --replicas."
        if experts and (self.server_gpus % self.ep or self.ep > experts.count):
            return (
                f"--ep {self.ep} must divide the {self.server_gpus} GPUs of a server (--tp times "
                f"--attention-dp), and be at most the {experts.count} experts of {name}."
            )
        return None

    def _context_problem(self) -> str | None:
        if self.dcp == 1:
            return None
        model = self.model
        if model.longest_window_tokens:
            return f"--dcp can't split the windowed or chunked layers of {model.name}. Use --dcp 1."
        copies = max(self.tp // max(model.attention_of(g).kv_heads for g in model.kv_groups), 1)
        if copies % self.dcp:
            choices = ", ".join(str(n) for n in range(1, copies + 1) if copies % n == 0)
            return (
                f"--dcp divides a cache among the GPUs that would hold copies of it, and at --tp "
                f"{self.tp} {model.name} has {copies}. Choose from: {choices}."
            )
        return None

    @property
    def _share(self) -> float:
        return self.memory_share or self.rules.default_share

    @property
    def _usable_bytes_per_gpu(self) -> int:
        """For weights and cache."""
        total_bytes, workspace_bytes = self.gpu.memory_bytes, memory.PEAK_ACTIVATION_BYTES
        workspace_bytes += memory.COMMUNICATION_BYTES * (self.server_gpus > 1)
        workspace_bytes += memory.ENCODER_BYTES * self.model.multimodal
        inside_bytes = (
            workspace_bytes if self.rules.share_includes_workspace else memory.CONTEXT_BYTES
        )
        most_bytes = total_bytes - memory.UNSHARED_BYTES - workspace_bytes
        return min(int(total_bytes * self._share) - inside_bytes, most_bytes)

    def _spare_bytes(self) -> int:
        return self.tp * self._usable_bytes_per_gpu - self.weight_bytes

    def _fits(self) -> bool:
        return self._spare_bytes() >= LEAST_USEFUL_KV_TOKENS * self.kv_bytes_per_token
