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
    LLM_D = "llm-d"
    LLM_D_PRECISE = "llm-d-precise"
    DYNAMO = "dynamo"
    DYNAMO_TUNED = "dynamo-tuned"
    SGLANG = "sglang"


class ArrivalRule(StrEnum):
    TIMED = "timed"  # at the trace's times
    AFTER_ANSWER = "after-answer"  # or later, if the turn before hasn't been answered


class SchedulePolicy(StrEnum):
    FCFS = "fcfs"
    LPM = "lpm"  # longest prefix match first


class BreakKind(StrEnum):
    """How prompts come to share less than they could."""

    VARYING_VALUE = "varying_value"
    REORDERED = "reordered"
    SLIDING = "sliding_history"
    REWRITTEN = "rewritten_history"
    DROPPED_REASONING = "dropped_reasoning"
    NEW_VERSION = "new_version"  # which costs once, and is no fault
