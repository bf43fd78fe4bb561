"""The time that a replica takes to compute tokens, or to load them from a lower tier."""

import math
import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, cast, overload

import msgspec

from kvtune.errors import InputError, unknown_name
from kvtune.models.kv_groups import Counts, Floats
from kvtune.models.replica import Replica
from kvtune.records.calibration import Calibration, Rate, Seconds
from kvtune.records.common import Notice, Settings
from kvtune.records.media import Medium
from kvtune.units import GB

DEFAULT_UTILIZATION = 0.5
DEFAULT_MEMORY_UTILIZATION = 0.8
DEFAULT_HOST_BYTES_PER_S = 40.0 * GB
DEFAULT_SSD_BYTES_PER_S = 6.0 * GB

# docs/cost-model.md derives these.
CHUNK_TOKENS = 256
HOST_COPY_LATENCY_S = 10e-6
SSD_READ_LATENCY_S = 100e-6

_ChunkTokens = Annotated[int, msgspec.Meta(ge=1, le=2**30)]


@dataclass(frozen=True)
class Link:
    """The whole path from a tier to a replica's GPUs."""

    bytes_per_s: float
    chunk_latency_s: float
    chunk_tokens: int


@dataclass(frozen=True)
class Provenance:
    """Where calibrated rates were measured, and what their fit warned of."""

    device: str
    measured_on_gpu: bool
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class CostModel:
    """The rates that a replica achieves, summed over its GPUs."""

    replica: Replica
    weight_flops_per_s: float
    attention_flops_per_s: float
    links: dict[str, Link]
    memory_bytes_per_s: float  # in a decode step
    segment_overhead_s: float  # for each prefill segment after a request's first
    request_overhead_s: float = 0.0  # for a request that computes anything
    provenance: Provenance | None = None

    @classmethod
    def for_replica(
        cls,
        replica: Replica,
        *,
        utilization: float | None = None,
        host_bytes_per_s: float | None = None,
        ssd_bytes_per_s: float | None = None,
    ) -> Self:
        """Derive the rates from the GPU's peak. The host link is per GPU, the SSD per replica."""
        flops_per_s = replica.tp * replica.gpu.flops_per_s * DEFAULT_UTILIZATION
        memory = replica.tp * replica.gpu.memory_bytes_per_s * DEFAULT_MEMORY_UTILIZATION
        links: dict[str, Link] = {
            Medium.DRAM: _host_link(replica.tp * DEFAULT_HOST_BYTES_PER_S),
            Medium.SSD: _ssd_link(DEFAULT_SSD_BYTES_PER_S),
        }
        weight_read_s = replica.model.active_weight_bytes / memory
        return cls(replica, flops_per_s, flops_per_s, links, memory, weight_read_s).overridden(
            utilization=utilization,
            host_bytes_per_s=host_bytes_per_s,
            ssd_bytes_per_s=ssd_bytes_per_s,
        )

    @classmethod
    def from_settings(cls, replica: Replica, settings: Settings) -> Self:
        """Invert `settings`, checking each value, since a stored report may have been edited."""
        links: dict[str, Link] = {
            tier: Link(
                _setting(settings, f"{tier}_load_bytes_per_s", Rate),
                _setting(settings, f"{tier}_chunk_latency_s", Seconds),
                _setting(settings, f"{tier}_chunk_tokens", _ChunkTokens),
            )
            for tier in (Medium.DRAM, Medium.SSD)
        }
        provenance = None
        if (device := _setting(settings, "calibration_device", str | None)) is not None:
            provenance = Provenance(device, _setting(settings, "calibration_on_gpu", bool))
        return cls(
            replica,
            _setting(settings, "weight_flops_per_s", Rate),
            _setting(settings, "attention_flops_per_s", Rate),
            links,
            _setting(settings, "memory_bytes_per_s", Rate),
            _setting(settings, "segment_overhead_s", Seconds),
            _setting(settings, "request_overhead_s", Seconds),
            provenance,
        )

    def overridden(
        self,
        *,
        utilization: float | None = None,
        host_bytes_per_s: float | None = None,
        ssd_bytes_per_s: float | None = None,
    ) -> Self:
        """Put the rates that a user gave in place of these."""
        cost, links = self, dict(self.links)
        if utilization is not None:
            rate = self.replica.tp * self.replica.gpu.flops_per_s * utilization
            cost = replace(cost, weight_flops_per_s=rate, attention_flops_per_s=rate)
        if host_bytes_per_s is not None:
            per_gpu = _bandwidth("host link", host_bytes_per_s, DEFAULT_HOST_BYTES_PER_S)
            links[Medium.DRAM] = _host_link(self.replica.tp * per_gpu)
        if ssd_bytes_per_s is not None:
            links[Medium.SSD] = _ssd_link(
                _bandwidth("SSD", ssd_bytes_per_s, DEFAULT_SSD_BYTES_PER_S)
            )
        return replace(cost, links=links if links == self.links else _through_host(links))

    def calibrated(self, calibration: Calibration) -> Self:
        """Put measured rates in place of these. What wasn't measured stays."""
        _check_same_replica(calibration, self.replica)
        measured = {
            "weight_flops_per_s": calibration.weight_flops_per_s,
            "attention_flops_per_s": calibration.attention_flops_per_s,
            "memory_bytes_per_s": calibration.memory_bytes_per_s,
            "segment_overhead_s": calibration.segment_overhead_s,
            "request_overhead_s": calibration.request_overhead_s,
        }
        rates: dict[str, Any] = {key: rate for key, rate in measured.items() if rate is not None}
        # A measured load rate already holds the latency of its chunks.
        links = dict(self.links)
        if calibration.dram_load_bytes_per_s is not None:
            links[Medium.DRAM] = Link(
                calibration.dram_load_bytes_per_s, 0.0, links[Medium.DRAM].chunk_tokens
            )
            links = _through_host(links)
        if calibration.ssd_load_bytes_per_s is not None:
            links[Medium.SSD] = Link(
                calibration.ssd_load_bytes_per_s, 0.0, links[Medium.SSD].chunk_tokens
            )
        provenance = Provenance(
            calibration.device, calibration.measured_on_gpu, tuple(calibration.warnings)
        )
        return replace(self, links=links, provenance=provenance, **rates)

    @overload
    def compute_time_s(self, tokens: int, flops: float, holes: int = 0) -> float: ...
    @overload
    def compute_time_s(self, tokens: Counts, flops: Floats, holes: int | Counts = 0) -> Floats: ...
    def compute_time_s(
        self, tokens: int | Counts, flops: float | Floats, holes: int | Counts = 0
    ) -> float | Floats:
        """Return one request's time to compute `tokens` tokens that take `flops` FLOPs in all."""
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
        """Return the rates in force. All are per replica."""
        peak_flops_per_s = self.replica.tp * self.replica.gpu.flops_per_s
        settings: Settings = {
            "peak_flops_per_s": peak_flops_per_s,
            "utilization": round(self.weight_flops_per_s / peak_flops_per_s, 6),
            "weight_flops_per_s": self.weight_flops_per_s,
            "attention_flops_per_s": self.attention_flops_per_s,
            "memory_bytes_per_s": self.memory_bytes_per_s,
            "request_overhead_s": self.request_overhead_s,
            "segment_overhead_s": self.segment_overhead_s,
            "calibration_device": self.provenance.device if self.provenance else None,
            "calibration_on_gpu": self.provenance.measured_on_gpu if self.provenance else None,
        }
        for tier, link in self.links.items():
            settings[f"{tier}_load_bytes_per_s"] = link.bytes_per_s
            settings[f"{tier}_chunk_latency_s"] = link.chunk_latency_s
            settings[f"{tier}_chunk_tokens"] = link.chunk_tokens
        return settings

    def warnings(self) -> tuple[Notice, ...]:
        """Say why calibrated rates may not be those of this replica's GPUs."""
        if self.provenance is None:
            return ()
        device, gpu, notices = (
            self.provenance.device,
            self.replica.gpu.name,
            self.provenance.notices,
        )
        if not self.provenance.measured_on_gpu:
            message = (
                f"The calibration (from {device}) wasn't timed on a GPU, so these times are not "
                "a GPU's. Write one with validate --device cuda --clock time."
            )
            return (Notice("calibration_not_gpu", message), *notices)
        if gpu not in re.split(r"[\W_]+", device.lower()):
            message = (
                f"The calibration was measured on {device}, which doesn't seem to be --gpu {gpu}. "
                f"Times follow the calibration, and memory sizes follow {gpu}."
            )
            return (Notice("calibration_other_gpu", message), *notices)
        return notices


def _host_link(bytes_per_s: float) -> Link:
    return Link(bytes_per_s, HOST_COPY_LATENCY_S, CHUNK_TOKENS)


def _ssd_link(bytes_per_s: float) -> Link:
    return Link(bytes_per_s, SSD_READ_LATENCY_S + HOST_COPY_LATENCY_S, CHUNK_TOKENS)


def _through_host(links: dict[str, Link]) -> dict[str, Link]:
    """What is read from SSD crosses the host link too, so it can't be faster."""
    bytes_per_s = min(links[Medium.SSD].bytes_per_s, links[Medium.DRAM].bytes_per_s)
    return links | {Medium.SSD: replace(links[Medium.SSD], bytes_per_s=bytes_per_s)}


def _check_same_replica(calibration: Calibration, replica: Replica) -> None:
    measured = (calibration.model, calibration.tp, calibration.kv_dtype)
    wanted = (replica.model.name, replica.tp, replica.kv_dtype)
    if measured != wanted:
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


def _bandwidth(of: str, bytes_per_s: float, default: float) -> float:
    if not 0 < bytes_per_s < math.inf:
        raise InputError(
            f"the {of} bandwidth can't be {bytes_per_s:g} bytes a second. "
            f"Give one above zero, like {default / GB:g}GB/s."
        )
    return bytes_per_s
