"""A time to live, as in API providers' prompt caches: five minutes, renewed by every use.

Providers publish the lifetime and not what they do when memory is short; here LRU decides. They
also cache only from some minimum length or up to marked points, where this caches every block.
The lifetime runs from a block's release, so a block in use never expires.
"""

from typing import Annotated, Self

from msgspec import Meta

from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.spans import Spans
from kvtune.policies.prefix.stamped import StampedPolicy, stamped_parts

IDLE = 0


class Ttl(StampedPolicy):
    queues: Queues
    ttl_s: float

    @classmethod
    def build(cls, setup: Setup, ttl_s: Annotated[float, Meta(gt=0)] = 300.0) -> Self:
        extents = Extents.of(setup)
        return cls(extents, *stamped_parts(extents), Queues.of(len(extents.rows)), ttl_s)

    def advance(self, now: Moment, evicted: Spans) -> None:
        oldest = self.queues.oldest(IDLE)
        while oldest >= 0 and now.time_s - self.stamps[oldest].time_s > self.ttl_s:
            row = self.extents.rows[oldest]
            self.trim(oldest, row.hi - row.lo, evicted)
            oldest = self.queues.oldest(IDLE)

    def on_idle(self, extent: int, now: Moment) -> None:
        self.stamp(extent, now)
        self.queues.push(IDLE, extent)

    def on_withdraw(self, extent: int) -> None:
        self.queues.unlink(extent)

    def on_cut(self, extent: int, rest: int) -> None:
        self.stamps[rest] = self.stamps[extent]
        self.queues.insert_before(IDLE, rest, extent)

    def pick_victim(self, now: Moment) -> int:
        return self.queues.oldest(IDLE)
