"""The links from lower tiers to a replica's GPUs."""

import math
from dataclasses import dataclass, replace

from kvtune.errors import InputError
from kvtune.records.media import Medium
from kvtune.units import GB

# docs/simulation.md gives the basis of these.
DEFAULT_HOST_BYTES_PER_S = 43.0 * GB
DEFAULT_SSD_BYTES_PER_S = 6.0 * GB
DEFAULT_NETWORK_BYTES_PER_S = 40.0 * GB  # of a GPU's card, and of a shared store's
CHUNK_TOKENS = 256
HOST_COPY_LATENCY_S = 10e-6
SSD_READ_LATENCY_S = 100e-6


@dataclass(frozen=True)
class Link:
    """The whole path from a tier to a replica's GPUs."""

    bytes_per_s: float
    chunk_latency_s: float
    chunk_tokens: int


def default_links(gpus: int) -> dict[str, Link]:
    return {
        Medium.DRAM: host_link(gpus * DEFAULT_HOST_BYTES_PER_S),
        Medium.SSD: ssd_link(DEFAULT_SSD_BYTES_PER_S),
        Medium.SHARED: shared_link(DEFAULT_NETWORK_BYTES_PER_S),
    }


def host_link(bytes_per_s: float) -> Link:
    return Link(bytes_per_s, HOST_COPY_LATENCY_S, CHUNK_TOKENS)


def ssd_link(bytes_per_s: float) -> Link:
    return Link(bytes_per_s, SSD_READ_LATENCY_S + HOST_COPY_LATENCY_S, CHUNK_TOKENS)


def shared_link(bytes_per_s: float) -> Link:
    """A store gets a request's chunks in one batch, so their latency doesn't add up."""
    return Link(bytes_per_s, 0.0, CHUNK_TOKENS)


def through_host(links: dict[str, Link]) -> dict[str, Link]:
    """What is read from SSD crosses the host link too, so it can't be faster."""
    bytes_per_s = min(links[Medium.SSD].bytes_per_s, links[Medium.DRAM].bytes_per_s)
    return links | {Medium.SSD: replace(links[Medium.SSD], bytes_per_s=bytes_per_s)}


def checked_bandwidth(of: str, bytes_per_s: float, default: float) -> float:
    if not 0 < bytes_per_s < math.inf:
        raise InputError(
            f"the {of} bandwidth can't be {bytes_per_s:g} bytes a second. "
            f"Give one above zero, like {default / GB:g}GB/s."
        )
    return bytes_per_s
