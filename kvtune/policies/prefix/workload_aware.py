"""Workload-aware eviction (Wang et al., ATC 2025, arXiv 2506.02634): least likely reuse first.

A block's class is the type and turn of the request that used it last. With the class's reuse rate
L, it scores exp(-L x idle) x (1 - exp(-L x lifespan)), and the lowest score leaves. A shared
prefix can therefore leave before the blocks below it.

Rates are refitted at every request from those that this cache has seen, with old gaps fading, and
the lifespan is one parameter for all classes. Missing turns are inferred from shared prefixes.
Among equal scores the earlier release goes first, and only within one the deeper block. In an
exclusive tier, a block takes its class and its age from the request that pushed it down.
"""

import math
from typing import Annotated, Self

from msgspec import Meta

from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.spans import Spans
from kvtune.policies.prefix.reuse_rates import ReuseRates
from kvtune.policies.prefix.stamped import StampedPolicy, stamped_parts


class WorkloadAware(StampedPolicy):
    queues: Queues  # by class; within one, the score follows recency
    rates: ReuseRates
    lifespan_s: float

    @classmethod
    def build(
        cls,
        setup: Setup,
        lifespan_s: Annotated[float, Meta(gt=0)] = 600.0,
        half_life_s: Annotated[float, Meta(gt=0)] = 3600.0,
        turn_classes: Annotated[int, Meta(ge=1, le=1000)] = 8,
    ) -> Self:
        extents = Extents.of(setup)
        rates = ReuseRates.of(setup.trace, turn_classes, half_life_s)
        queues = Queues.of(len(extents.rows), queues=len(rates.sums) - 1)
        return cls(extents, *stamped_parts(extents), queues, rates, lifespan_s)

    def advance(self, now: Moment, evicted: Spans) -> None:
        self.rates.observe(now)

    def on_idle(self, extent: int, now: Moment) -> None:
        self.stamp(extent, now)
        self.queues.push(self.rates.class_of[now.request], extent)

    def on_withdraw(self, extent: int) -> None:
        self.queues.unlink(extent)

    def on_cut(self, extent: int, rest: int) -> None:
        self.stamps[rest] = self.stamps[extent]
        self.queues.insert_before(self.queues.queue_of(extent), rest, extent)

    def pick_victim(self, now: Moment) -> int:
        victim, lowest = NONE, (0.0, 0)
        for request_class in range(len(self.queues.lengths)):
            oldest = self.queues.oldest(request_class)
            if oldest >= 0:
                stamp = self.stamps[oldest]
                rank = (self.log_score(request_class, now.time_s - stamp.time_s), stamp.serial)
                if victim == NONE or rank < lowest:
                    victim, lowest = oldest, rank
        return victim

    def log_score(self, request_class: int, idle_s: float) -> float:
        """In logarithms, because the scores of long-idle blocks would all round to zero."""
        rate = self.rates.per_second(request_class)
        return math.log(-math.expm1(-rate * self.lifespan_s)) - rate * idle_s
