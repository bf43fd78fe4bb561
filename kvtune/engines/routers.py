"""How each router scores replicas: those of llm-d, Dynamo and SGLang, as their sources do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from kvtune.records.choices import RouterName
from kvtune.records.media import Medium


class Scoring(IntEnum):
    RANDOM = 0
    IN_TURN = 1
    FEWEST_REQUESTS = 2
    BY_CONVERSATION = 3
    LEAST_DELAY = 4
    WEIGHTED_SCORERS = 5  # llm-d: the share of the prompt that is cached, the queue, and KV use
    FEWEST_BLOCKS = 6  # Dynamo: to prefill, and held by unfinished requests
    AFFINITY_UNTIL_UNEVEN = 7  # SGLang


class Weights(NamedTuple):
    prefix: float = 1.0
    queue: float = 1.0
    kv_use: float = 1.0
    prefill: float = 1.0  # of a block to prefill, against one that is held


@dataclass(frozen=True)
class OwnIndex:
    """A router's guess at a replica's cache: an LRU of the prompts that it has sent there."""

    tokens: int | None = None  # None: as many as the replica's HBM holds
    prompt_tokens: int = 2**31 - 1  # the start of a prompt that it looks at


@dataclass(frozen=True)
class RouterRules:
    scoring: Scoring
    tier_weights: Mapping[str, float] = field(default_factory=dict)  # of hits that engines report
    own_index: OwnIndex | None = None
    weights: Weights = field(default_factory=Weights)

    @property
    def follows_the_cache(self) -> bool:
        return bool(self.tier_weights or self.own_index)


_CHARACTERS_PER_TOKEN = 4  # as llm-d estimates them
SGLANG_LEAST_MATCH = 0.3
SGLANG_UNEVEN_REQUESTS, SGLANG_UNEVEN_FACTOR = 64, 1.5

ROUTERS = {
    RouterName.RANDOM: RouterRules(Scoring.RANDOM),
    RouterName.ROUND_ROBIN: RouterRules(Scoring.IN_TURN),
    RouterName.LEAST_LOAD: RouterRules(Scoring.FEWEST_REQUESTS),
    RouterName.STICKY: RouterRules(Scoring.BY_CONVERSATION),
    RouterName.PREFIX: RouterRules(Scoring.LEAST_DELAY, dict.fromkeys(Medium, 1.0)),
    # As llm-d set it up for its benchmark: 31,250 blocks of 64 characters, and 256 of a prompt.
    RouterName.PREFIX_APPROX: RouterRules(
        Scoring.WEIGHTED_SCORERS,
        own_index=OwnIndex(*(blocks * 64 // _CHARACTERS_PER_TOKEN for blocks in (31_250, 256))),
    ),
    RouterName.LLM_D: RouterRules(
        Scoring.WEIGHTED_SCORERS,
        own_index=OwnIndex(prompt_tokens=131_072),
        weights=Weights(3.0, 2.0, 2.0),
    ),
    RouterName.LLM_D_PRECISE: RouterRules(
        Scoring.WEIGHTED_SCORERS,
        {Medium.HBM: 1.0, Medium.DRAM: 0.8},
        weights=Weights(3.0, 2.0, 2.0),
    ),
    RouterName.DYNAMO: RouterRules(
        Scoring.FEWEST_BLOCKS, {Medium.HBM: 1.0, Medium.DRAM: 0.75, Medium.SSD: 0.25}
    ),
    # Our own choice of its settings, which favours TTFT and keeps conversations where they are.
    RouterName.DYNAMO_TUNED: RouterRules(
        Scoring.FEWEST_BLOCKS,
        {Medium.HBM: 3.0, Medium.DRAM: 1.0, Medium.SSD: 0.25},
        weights=Weights(prefill=16.0),
    ),
    RouterName.SGLANG: RouterRules(
        Scoring.AFFINITY_UNTIL_UNEVEN, own_index=OwnIndex(2**26 // _CHARACTERS_PER_TOKEN)
    ),
}
