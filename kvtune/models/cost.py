"""The time that a replica takes to compute tokens, or to load them from a lower tier."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self, cast, overload

import msgspec
import numpy as np

from kvtune.errors import InputError, unknown_name
from kvtune.models.kv_groups import Counts, Floats
from kvtune.models.links import (
    DEFAULT_HOST_BYTES_PER_S,
    DEFAULT_NETWORK_BYTES_PER_S,
    DEFAULT_SSD_BYTES_PER_S,
    Link,
    checked_bandwidth,
    default_links,
    host_link,
    shared_link,
    ssd_link,
    through_host,
)
from kvtune.models.replica import Replica
from kvtune.models.step_time import GRAPH_TOKENS, StepRates, shipped_constants
from kvtune.models.time_errors import Provenance, calibration_notices, time_error_notice
from kvtune.records.calibration import Calibration, Rate, Seconds, StepConstants
from kvtune.records.choices import EngineName
from kvtune.records.common import Notice, Settings
from kvtune.records.media import Medium

_FORMER_UTILIZATION = 0.5  # the default of plans without `step_constants`
_STATED_KINDS = {
    "weight_flops_per_s": Rate,
    "attention_flops_per_s": Rate,
    "memory_bytes_per_s": Rate,
    "segment_overhead_s": Seconds,
    "request_overhead_s": Seconds,
}
_ChunkTokens = Annotated[int, msgspec.Meta(ge=1, le=2**30)]


@dataclass(frozen=True)
class CostModel:
    """A replica's rates: those that were stated or measured, else the step-time model's."""

    replica: Replica
    constants: StepConstants
    links: dict[str, Link]
    stated: dict[str, float] = field(default_factory=dict)  # by their names in `settings`
    provenance: Provenance | None = None
    engine: EngineName = EngineName.VLLM
    transfer_bytes_per_s: float = DEFAULT_NETWORK_BYTES_PER_S  # of one GPU, to other replicas

    @classmethod
    def for_replica(cls, replica: Replica, **overrides: float | None) -> Self:
        """The host link is per GPU, the SSD per replica."""
        links = default_links(replica.tp)
        return cls(replica, shipped_constants(), links).overridden(**overrides)

    @classmethod
    def from_settings(cls, replica: Replica, settings: Settings) -> Self:
        """Invert `settings`, checking each value, since a stored report may have been edited."""
        links = default_links(replica.tp) | {
            tier: Link(
                _setting(settings, f"{tier}_load_bytes_per_s", Rate),
                _setting(settings, f"{tier}_chunk_latency_s", Seconds),
                _setting(settings, f"{tier}_chunk_tokens", _ChunkTokens),
            )
            for tier in (Medium.DRAM, Medium.SSD)
        }
        provenance = None
        if (device := _setting(settings, "calibration_device", str | None)) is not None:
            is_general = bool(_setting(settings, "calibration_for_any_model", bool | None))
            on_gpu = _setting(settings, "calibration_on_gpu", bool)
            provenance = Provenance(device, on_gpu, is_general=is_general)
        stored = {key: _setting(settings, key, kind) for key, kind in _STATED_KINDS.items()}
        constants = _setting(settings, "step_constants", StepConstants | None)
        cost = cls(replica, constants or shipped_constants(), links, provenance=provenance)
        cost = cost.overridden(**network_rates(settings))
        if constants is None and provenance is None:  # from before there was a fitted model
            return cost.overridden(utilization=stated_utilization(settings))
        if constants:
            stored["front_end_s"] = _setting(settings, "front_end_s", Seconds)
        own = {key: getattr(cost, key) for key in stored}
        return replace(
            cost, stated={k: v for k, v in stored.items() if not math.isclose(v, own[k])}
        )

    def overridden(
        self,
        *,
        utilization: float | None = None,
        host_bytes_per_s: float | None = None,
        ssd_bytes_per_s: float | None = None,
        shared_bytes_per_s: float | None = None,
        transfer_bytes_per_s: float | None = None,
        front_end_s: float | None = None,
    ) -> Self:
        """Put the rates that a user gave in place of these."""
        cost, links = self, dict(self.links)
        if utilization is not None:
            rate = self.peak_flops_per_s * utilization
            rates = {"weight_flops_per_s": rate, "attention_flops_per_s": rate}
            cost = replace(cost, stated=cost.stated | rates)
        if front_end_s is not None:
            cost = replace(cost, stated=cost.stated | {"front_end_s": front_end_s})
        if host_bytes_per_s is not None:
            per_gpu = checked_bandwidth("host link", host_bytes_per_s, DEFAULT_HOST_BYTES_PER_S)
            links[Medium.DRAM] = host_link(self.replica.tp * per_gpu)
        if ssd_bytes_per_s is not None:
            per_replica = checked_bandwidth("SSD", ssd_bytes_per_s, DEFAULT_SSD_BYTES_PER_S)
            links[Medium.SSD] = ssd_link(per_replica)
        links = links if links == self.links else through_host(links)
        if shared_bytes_per_s is not None:
            links[Medium.SHARED] = shared_link(shared_bytes_per_s)
        transfer_bytes_per_s = transfer_bytes_per_s or self.transfer_bytes_per_s
        return replace(cost, links=links, transfer_bytes_per_s=transfer_bytes_per_s)

    def resharded(self, replica: Replica) -> Self:
        """For the same model on more or fewer of the same GPUs. Stated rates are per GPU."""
        factor = replica.tp / self.replica.tp
        stated = {k: v * factor if k.endswith("_per_s") else v for k, v in self.stated.items()}
        return replace(self, replica=replica, stated=stated)

    def calibrated(self, calibration: Calibration) -> Self:
        """Put measured rates in place of these. What wasn't measured stays."""
        _check_same_replica(calibration, self.replica)
        measured = {key: getattr(calibration, key) for key in _STATED_KINDS}
        stated = self.stated | {key: rate for key, rate in measured.items() if rate is not None}
        # A measured load rate already holds the latency of its chunks.
        links = dict(self.links)
        if calibration.dram_load_bytes_per_s is not None:
            links[Medium.DRAM] = Link(
                calibration.dram_load_bytes_per_s, 0.0, links[Medium.DRAM].chunk_tokens
            )
            links = through_host(links)
        if calibration.ssd_load_bytes_per_s is not None:
            links[Medium.SSD] = Link(
                calibration.ssd_load_bytes_per_s, 0.0, links[Medium.SSD].chunk_tokens
            )
        provenance = Provenance(
            calibration.device,
            calibration.measured_on_gpu,
            tuple(calibration.warnings),
            is_general=calibration.model is None,
        )
        constants = calibration.step_constants or self.constants
        return replace(self, constants=constants, links=links, stated=stated, provenance=provenance)

    @cached_property
    def _fitted(self) -> StepRates:
        return StepRates.of(self.replica, self.constants)

    @property
    def peak_flops_per_s(self) -> float:
        return self.replica.tp * self.replica.gpu.flops_per_s

    @property
    def weight_flops_per_s(self) -> float:
        return self.stated.get("weight_flops_per_s", self._fitted.weight_flops_per_s)

    @property
    def attention_flops_per_s(self) -> float:
        return self.stated.get("attention_flops_per_s", self._fitted.attention_flops_per_s)

    @property
    def memory_bytes_per_s(self) -> float:
        return self.stated.get("memory_bytes_per_s", self._fitted.memory_bytes_per_s)

    @property
    def kv_bytes_per_s(self) -> float:
        return self.stated.get("memory_bytes_per_s", self._fitted.kv_bytes_per_s)

    @property
    def segment_overhead_s(self) -> float:
        """For each prefill segment after a request's first, which reads the weights again."""
        read_s = self.replica.model.active_weight_bytes / self.memory_bytes_per_s
        return self.stated.get("segment_overhead_s", read_s)

    @property
    def request_overhead_s(self) -> float:
        """For a request that computes anything."""
        return self.stated.get("request_overhead_s", 0.0)

    @property
    def front_end_s(self) -> float:
        return self.stated.get("front_end_s", self.constants.front_end_s)

    @property
    def token_s(self) -> float:
        """What a token adds to a step, apart from its attention."""
        return 2 * self.replica.model.active_weights / self.weight_flops_per_s

    @property
    def launch_s(self) -> float:
        """The least that a prefill step takes outside CUDA graphs."""
        layer_s = self.constants.launch_layer_s
        if self.engine is EngineName.SGLANG and self.replica.model.experts:
            layer_s = self.constants.sglang_moe_launch_layer_s
        return self.replica.model.layers * layer_s

    def step_s(self, tokens: Counts | Floats) -> Floats:
        """Return the time of a step of `tokens`, apart from its attention."""
        read_s = self.replica.step_weight_bytes(tokens) / self.memory_bytes_per_s
        return np.asarray(self._fitted.step_overhead_s + read_s + tokens * self.token_s)

    def decode_attention_s(self, kv_bytes: Floats, flops: Floats) -> Floats:
        return np.maximum(kv_bytes / self.kv_bytes_per_s, flops / self.attention_flops_per_s)

    def idle_ttft_s(self, tokens: Counts, compute_s: Floats, step_tokens: int) -> Floats:
        """Return the TTFT of requests that each have the replica to themselves, without loads."""
        steps = np.maximum(-(-tokens // step_tokens), 1)
        each = np.maximum(tokens, 1) / steps
        steps_s = compute_s + steps * (self.step_s(each) - each * self.token_s)
        launches_s = (each > GRAPH_TOKENS) * steps * self.launch_s
        return np.asarray(self.front_end_s + np.maximum(steps_s, launches_s))

    @overload
    def compute_time_s(self, tokens: int, flops: float, holes: int = 0) -> float: ...
    @overload
    def compute_time_s(self, tokens: Counts, flops: Floats, holes: int | Counts = 0) -> Floats: ...
    def compute_time_s(
        self, tokens: int | Counts, flops: float | Floats, holes: int | Counts = 0
    ) -> float | Floats:
        """Return what a request adds to its steps, with `tokens` that take `flops` in all."""
        weight_flops = tokens * float(2 * self.replica.model.active_weights)
        weights_s = weight_flops / self.weight_flops_per_s
        attention_s = (flops - weight_flops) / self.attention_flops_per_s
        overhead_s = (tokens > 0) * (self.request_overhead_s + holes * self.segment_overhead_s)
        return cast("float | Floats", weights_s + attention_s + overhead_s)

    @overload
    def load_time_s(self, tier: str, tokens: int) -> float: ...
    @overload
    def load_time_s(self, tier: str, tokens: Counts) -> Floats: ...
    def load_time_s(self, tier: str, tokens: int | Counts) -> float | Floats:
        """Return the time to bring one request's hit of `tokens` tokens from `tier` into HBM."""
        if tier == Medium.HBM:
            return cast("float | Floats", tokens * 0.0)
        if tier not in self.links:
            raise unknown_name("tier", tier, [Medium.HBM, *self.links])
        link = self.links[tier]
        chunks = (tokens + (link.chunk_tokens - 1)) // link.chunk_tokens
        token_time_s = self.replica.capacity_bytes_per_token / link.bytes_per_s
        return cast("float | Floats", tokens * token_time_s + chunks * link.chunk_latency_s)

    def token_load_s(self, tier: str) -> float:
        """Return what a token adds to a long load from a lower tier."""
        chunk_tokens = self.links[tier].chunk_tokens
        return self.load_time_s(tier, chunk_tokens) / chunk_tokens

    def settings(self) -> Settings:
        """Return the rates in force: per replica, except the shared store's and a transfer's."""
        peak_flops_per_s = self.peak_flops_per_s
        settings: Settings = {
            "peak_flops_per_s": peak_flops_per_s,
            "utilization": round(self.weight_flops_per_s / peak_flops_per_s, 6),
            "weight_flops_per_s": self.weight_flops_per_s,
            "attention_flops_per_s": self.attention_flops_per_s,
            "memory_bytes_per_s": self.memory_bytes_per_s,
            "request_overhead_s": self.request_overhead_s,
            "segment_overhead_s": self.segment_overhead_s,
            "step_overhead_s": self._fitted.step_overhead_s,
            "front_end_s": self.front_end_s,
            "transfer_bytes_per_s": self.transfer_bytes_per_s,
            "calibration_for_any_model": self.provenance.is_general if self.provenance else None,
            "step_constants": msgspec.to_builtins(self.constants),
            "calibration_device": self.provenance.device if self.provenance else None,
            "calibration_on_gpu": self.provenance.measured_on_gpu if self.provenance else None,
        }
        for tier, link in self.links.items():
            settings[f"{tier}_load_bytes_per_s"] = link.bytes_per_s
            settings[f"{tier}_chunk_latency_s"] = link.chunk_latency_s
            settings[f"{tier}_chunk_tokens"] = link.chunk_tokens
        return settings

    def warnings(self) -> tuple[Notice, ...]:
        """Say how good the times are, or why calibrated rates may not be this replica's."""
        if self.provenance is None:
            return (time_error_notice(self.replica, self.engine),)
        return calibration_notices(self.replica, self.provenance)


def _check_same_replica(calibration: Calibration, replica: Replica) -> None:
    measured = (calibration.model, calibration.tp, calibration.kv_dtype)
    wanted = (replica.model.name, replica.tp, replica.kv_dtype)
    if measured not in (wanted, (None, None, None)):
        form = "{} at --tp {} with {} KV"
        raise InputError(
            f"the calibration was measured for {form.format(*measured)}, not for "
            f"{form.format(*wanted)}. Write one for this with validate --write-calibration."
        )


def _setting(settings: Settings, key: str, kind: Any) -> Any:
    try:
        return msgspec.convert(settings.get(key), kind)
    except msgspec.ValidationError as error:
        problem = f"is wrong: {error}" if key in settings else "is missing"
        raise InputError(f"the plan's setting {key} {problem}. Run recommend again.") from None


def network_rates(settings: Settings) -> dict[str, float | None]:
    """A plan's, as `overridden` takes them. Those of the first release have none."""
    return {
        "shared_bytes_per_s": _setting(settings, "shared_load_bytes_per_s", Rate | None),
        "transfer_bytes_per_s": _setting(settings, "transfer_bytes_per_s", Rate | None),
    }


def stated_utilization(settings: Settings) -> float | None:
    """The `--utilization` that a plan was made with. It gives weights and attention one rate."""
    is_one_rate = settings.get("weight_flops_per_s") == settings.get("attention_flops_per_s")
    utilization: float = _setting(settings, "utilization", Rate)
    is_old_default = "step_constants" not in settings and utilization == _FORMER_UTILIZATION
    return utilization if is_one_rate and not is_old_default else None
