"""LeCaR (Vietri et al., HotStorage 2018): LRU or LFU picks each victim, by a weighted draw.

A victim that is wanted again counts against the expert that picked it, the more the sooner.

Departures: the two weights are kept as the logarithm of their ratio, so neither underflows. All
the ghost hits of a request move them before its first eviction. LFU breaks ties by recency, and
eviction forgets a count.
"""

import math
from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.structs import Row, Table, new_row, new_table
from kvtune.policies.core.block_policy import QueuePolicy, queue_parts
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.rng import Rng
from kvtune.policies.core.slots import Scan

CACHED, GHOSTS = range(2)
LEAST_REGRET = 0.005  # for a ghost that is hit after as many accesses as the cache holds blocks


class LeCar(QueuePolicy):
    by_hits: Queues  # queue n holds the blocks that were hit n times
    hits_scan: Scan
    evictions: Table  # by ghost
    ghost_blocks: int
    learning_rate: float
    log_discount: float  # of the regret, per block access
    rng: Rng
    state: Row

    @classmethod
    def build(
        cls,
        setup: Setup,
        learning_rate: Annotated[float, Meta(ge=0, le=100)] = 0.45,
        seed: Annotated[int, Meta(ge=0)] = 0,
    ) -> Self:
        capacity, counts = setup.capacity_blocks, len(setup.trace)
        slots, queues, scan = queue_parts(setup, queues=2, ghost_blocks=capacity + 1)
        by_hits, hits_scan = Queues.of(slots.room(), counts), Scan.of(counts)
        evictions = new_table(slots.room(), access=np.int64, by_lru=np.bool_)
        learning = (learning_rate, math.log(LEAST_REGRET) / max(capacity, 1), Rng.of(seed))
        state = new_row(
            accesses=np.int64,
            lru_log_odds=np.float64,
            lru_weight=np.float64,
            fewest_hits=np.int64,
            most_hits=np.int64,
        )
        return cls(slots, queues, scan, by_hits, hits_scan, evictions, capacity, *learning, state)

    def on_miss(self, slot: int) -> None:
        if self.is_listed_ghost(slot):
            eviction = self.evictions[slot]
            regret = math.exp(self.log_discount * (self.state.accesses - eviction.access))
            self.state.lru_log_odds += self.learning_rate * (-regret if eviction.by_lru else regret)
            self.claim_ghost(slot)

    def on_hits(self, lowest: int, end: int, now: Moment) -> None:
        self.state.accesses += end - lowest
        self.refresh(lowest, end)
        by_hits = self.by_hits
        while end > lowest:
            oldest, end = end - 1, by_hits.lowest_consecutive(end - 1, lowest)
            hits = min(by_hits.queue_of(oldest) + 1, len(by_hits.lengths) - 1)
            by_hits.move_range(hits, oldest, end)
            self.state.most_hits = max(self.state.most_hits, hits)

    def refresh(self, lowest: int, end: int) -> None:
        while end > lowest:
            oldest, end = end - 1, self.queues.lowest_consecutive(end - 1, lowest)
            self.queues.move_range(CACHED, oldest, end)

    def on_inserts(self, lowest: int, end: int, now: Moment) -> None:
        self.state.accesses += end - lowest
        self.queues.push_range(CACHED, end - 1, lowest)
        self.by_hits.push_range(0, end - 1, lowest)

    def on_remove(self, slot: int) -> None:
        self.queues.unlink(slot)
        self.by_hits.unlink(slot)

    def before_evictions(self) -> None:
        self.scan.restart()
        self.hits_scan.restart()
        self.state.fewest_hits = 0
        self.state.lru_weight = 0.5 + 0.5 * math.tanh(0.5 * self.state.lru_log_odds)

    def take_victim(self, now: Moment) -> int:
        by_lru = self.rng.fraction() < self.state.lru_weight
        victim = self.oldest_unpinned(CACHED) if by_lru else self.least_hit_unpinned()
        if victim >= 0:
            self.on_remove(victim)
            eviction = self.evictions[victim]
            eviction.access, eviction.by_lru = self.state.accesses, by_lru
            self.make_ghost(GHOSTS, victim)
            self.trim_ghosts(GHOSTS, self.ghost_blocks)
        return victim

    def least_hit_unpinned(self) -> int:
        state = self.state
        while state.fewest_hits <= state.most_hits:
            slot = self.hits_scan.oldest_unpinned(self.by_hits, state.fewest_hits, self.slots)
            if slot >= 0:
                return slot
            state.fewest_hits += 1
        return NONE
