"""The time that a replica takes to compute tokens, or to load them from a lower tier."""

import math
from dataclasses import dataclass
from typing import Self, cast, overload

from kvtune.deployment.model import Counts, Floats
from kvtune.deployment.replica import Replica
from kvtune.errors import InputError, unknown_name
from kvtune.records.common import Settings
from kvtune.units import GB

DEFAULT_UTILIZATION = 0.5
DEFAULT_HOST_BYTES_PER_S = 40.0 * GB
DEFAULT_SSD_BYTES_PER_S = 6.0 * GB

# docs/cost-model.md derives these.
CHUNK_TOKENS = 256
HOST_COPY_LATENCY_S = 10e-6
SSD_READ_LATENCY_S = 100e-6


@dataclass(frozen=True)
class Link:
    """The whole path from a tier to a replica's GPUs."""

    bytes_per_s: float
    chunk_latency_s: float
    chunk_tokens: int


@dataclass(frozen=True)
class CostModel:
    """The rates that a replica achieves, summed over its GPUs."""

    replica: Replica
    weight_flops_per_s: float
    attention_flops_per_s: float
    links: dict[str, Link]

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
        if utilization is None:
            utilization = DEFAULT_UTILIZATION
        if not 0.001 <= utilization <= 1:
            raise InputError(
                f"the utilization {utilization:g} is not a share of the GPU's peak. "
                "Give a number from 0.001 to 1, like 0.5."
            )
        flops_per_s = replica.tp * replica.gpu.flops_per_s * utilization
        host = replica.tp * _bandwidth("host link", host_bytes_per_s, DEFAULT_HOST_BYTES_PER_S)
        ssd = _bandwidth("SSD", ssd_bytes_per_s, DEFAULT_SSD_BYTES_PER_S)
        links = {
            "dram": Link(host, HOST_COPY_LATENCY_S, CHUNK_TOKENS),
            "ssd": Link(min(ssd, host), SSD_READ_LATENCY_S + HOST_COPY_LATENCY_S, CHUNK_TOKENS),
        }
        return cls(replica, flops_per_s, flops_per_s, links)

    @overload
    def compute_time_s(self, tokens: int, flops: float) -> float: ...
    @overload
    def compute_time_s(self, tokens: Counts, flops: Floats) -> Floats: ...
    def compute_time_s(self, tokens: int | Counts, flops: float | Floats) -> float | Floats:
        """Return the time to compute `tokens` tokens that take `flops` FLOPs in all."""
        weight_flops = tokens * float(2 * self.replica.model.active_weights)
        attention_flops = flops - weight_flops
        return weight_flops / self.weight_flops_per_s + attention_flops / self.attention_flops_per_s

    @overload
    def load_time_s(self, tier: str, tokens: int) -> float: ...
    @overload
    def load_time_s(self, tier: str, tokens: Counts) -> Floats: ...
    def load_time_s(self, tier: str, tokens: int | Counts) -> float | Floats:
        """Return the time to bring one request's hit of `tokens` tokens from `tier` into HBM."""
        if tier == "hbm":
            return cast("float | Floats", tokens * 0.0)
        if tier not in self.links:
            raise unknown_name("tier", tier, ["hbm", *self.links])
        link = self.links[tier]
        chunks = (tokens + (link.chunk_tokens - 1)) // link.chunk_tokens
        token_time_s = self.replica.kv_bytes_per_token / link.bytes_per_s
        return cast("float | Floats", tokens * token_time_s + chunks * link.chunk_latency_s)

    def settings(self) -> Settings:
        """Return the rates in force. All are per replica."""
        peak_flops_per_s = self.replica.tp * self.replica.gpu.flops_per_s
        settings: Settings = {
            "peak_flops_per_s": peak_flops_per_s,
            "utilization": round(self.weight_flops_per_s / peak_flops_per_s, 6),
            "weight_flops_per_s": self.weight_flops_per_s,
            "attention_flops_per_s": self.attention_flops_per_s,
        }
        for tier, link in self.links.items():
            settings[f"{tier}_load_bytes_per_s"] = link.bytes_per_s
            settings[f"{tier}_chunk_latency_s"] = link.chunk_latency_s
            settings[f"{tier}_chunk_tokens"] = link.chunk_tokens
        return settings


def _bandwidth(of: str, bytes_per_s: float | None, default: float) -> float:
    if bytes_per_s is None:
        return default
    if not 0 < bytes_per_s < math.inf:
        raise InputError(
            f"the {of} bandwidth can't be {bytes_per_s:g} bytes a second. "
            f"Give one above zero, like {default / GB:g}GB/s."
        )
    return bytes_per_s
