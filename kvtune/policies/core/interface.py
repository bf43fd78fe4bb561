"""What every eviction policy offers, and what it is built from."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from kvtune.native.structs import Struct
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats

NONE = -1


@dataclass(frozen=True)
class Setup:
    """The cache that a policy is to manage.

    An online policy may read a request's row of the trace once that request has arrived, and how it
    ends once it has finished. It must not act on where runs begin and end, because that shows where
    later requests will branch.
    """

    trace: Trace
    capacity_blocks: int
    prefix_cost: Floats  # [n] is the cost of computing a prompt's first n blocks
    above: "Policy | None" = None  # the next tier up, for an engine that runs both as one
    is_exclusive: bool = False
    sees_every_arrival: bool = True  # in order and at the trace's times, as in a replay
    stores_output: bool = True  # if not, the blocks that hold output are never hit here

    @property
    def most_cached_blocks(self) -> int:
        return min(self.capacity_blocks, self.trace.unique_blocks)

    def most_tracked_blocks(self, ghost_blocks: int = 0) -> int:
        """Bound the blocks that are cached, pinned or remembered at any one time."""
        return min(2 * self.capacity_blocks + ghost_blocks, self.trace.unique_blocks)


class Moment(NamedTuple):
    """The request that is being served, and the time."""

    request: int
    time_s: float


class Policy(Struct):
    """An eviction policy.

    A driver uses some blocks by calling `acquire`, `evict` if room is short, and `admit` straight
    after one another, all with the same spans, and `release` at any later time. A request may
    take its blocks piece by piece and release them together. Uses may overlap, as long as all that
    is pinned fits the cache. Spans that a driver passes run from the newest
    to the oldest, so a prompt's deepest block counts as its oldest. Methods add to their output
    lists and never clear them. They must not raise: an exception can't cross to the driver.
    """

    @classmethod
    def build(cls, setup: Setup) -> Self:
        """Return an empty cache. Further keyword arguments are the policy's parameters."""
        raise NotImplementedError

    def match(self, spans: Spans, cached: Spans) -> None:
        """Report the cached parts of `spans`, in order. Changes nothing."""
        raise NotImplementedError

    def acquire(self, spans: Spans, now: Moment) -> int:
        """Pin `spans`, cached or not, and return how many blocks `admit` will insert."""
        raise NotImplementedError

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        """Drop at least `blocks` unpinned blocks, or all there are, and report them in order.

        A policy registered without `pins_own_hits` may also drop the hits of the latest request.
        """
        raise NotImplementedError

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        """Insert what is missing of `spans`, or as much as the policy wants, and report it."""
        raise NotImplementedError

    def release(self, spans: Spans, now: Moment) -> None:
        """Take back one pin from each block."""
        raise NotImplementedError

    def remove(self, spans: Spans, removed: Spans) -> None:
        """Drop and report the cached, unpinned parts of `spans`. This is no eviction."""
        raise NotImplementedError

    def advance(self, now: Moment, evicted: Spans) -> None:
        """Note a request's arrival, whichever tier serves it, and report what expires.

        It comes once for each request that this cache sees, before the first look-up. Times never
        fall, but a replica sees only some of the trace, and those in any order.
        """

    def finish(self, output_tokens: int, now: Moment) -> None:
        """Note the end of a request. A replay, in which requests take no time, never calls it."""

    def peak_metadata_entries(self) -> int | None:
        """Return the most entries held so far, or None if each block is one. Runs as Python."""
        return None
