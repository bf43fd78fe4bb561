"""Options with a fixed set of values."""

from enum import StrEnum


class HitRule(StrEnum):
    PREFIX = "prefix"  # leading cached blocks only, as engines do
    ANY = "any"  # every cached block, even after a miss


class Placement(StrEnum):
    WRITE_THROUGH = "write-through"  # mirrors the tiers above
    EXCLUSIVE = "exclusive"  # takes what the tier above evicts


class Objective(StrEnum):
    PREFILL_TIME = "prefill-time"
    TAIL_TTFT = "tail-ttft"  # the 99th percentile of TTFT
    HIT_RATIO = "hit-ratio"

    @property
    def words(self) -> str:
        return "p99 TTFT" if self is Objective.TAIL_TTFT else self.replace("-", " ")


class EngineName(StrEnum):
    VLLM = "vllm"
    SGLANG = "sglang"
    LMCACHE = "lmcache"  # vLLM with an LMCache server
    ANY = "any"


class IdScope(StrEnum):
    """Where a block id keeps its meaning."""

    FILE = "file"
    SHARED = "shared"


class SessionRows(StrEnum):
    """What a row of a session holds of its prompt."""

    WHOLE = "whole"
    DELTA = "delta"


class RouterName(StrEnum):
    RANDOM = "random"
    ROUND_ROBIN = "round-robin"
    LEAST_LOAD = "least-load"
    STICKY = "sticky"
    PREFIX = "prefix"
    PREFIX_APPROX = "prefix-approx"

    @property
    def follows_the_cache(self) -> bool:
        return self in (RouterName.PREFIX, RouterName.PREFIX_APPROX)
