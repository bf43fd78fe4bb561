"""Classes of requests, and how soon the blocks of each have come back so far."""

import math
from typing import Self

import numpy as np

from kvtune.analysis.conversations import infer_conversations
from kvtune.analysis.reuses import find_reuses
from kvtune.native.structs import Struct, Table, new_table
from kvtune.policies.core.interface import Moment
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.policies.core.seen_requests import SeenRequests
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.traces.tree import Int64s

_POOLED = -1
_SHORTEST_GAP_S = 1e-3  # keeps the rate finite where requests share a timestamp


class ReuseRates(Struct):
    """Fits an exponential to the gaps between uses of a block, by the class of the earlier use."""

    class_of: Int64s  # by request
    arrivals: SeenRequests
    sums: Table  # by class, and last for all of them
    half_life_s: float

    @classmethod
    def of(cls, trace: Trace, turn_classes: int, half_life_s: float) -> Self:
        classes, class_of = _classes(trace, turn_classes)
        sums = new_table(classes + 1, blocks=np.float64, gaps_s=np.float64, as_of_s=np.float64)
        return cls(class_of, SeenRequests.of(trace), sums, half_life_s)

    def observe(self, now: Moment) -> None:
        self.arrivals.add(now)
        for reuse in self.arrivals.reuses[: self.arrivals.count.reuses]:
            earlier = self.arrivals.seen[reuse.previous]
            self.add(self.class_of[earlier.request], reuse.blocks, earlier.time_s, now.time_s)
            self.add(_POOLED, reuse.blocks, earlier.time_s, now.time_s)

    def add(self, request_class: int, blocks: int, used_s: float, reused_s: float) -> None:
        sums = self.sums[request_class]
        kept = math.pow(0.5, (reused_s - sums.as_of_s) / self.half_life_s)
        sums.blocks = kept * sums.blocks + blocks
        sums.gaps_s = kept * sums.gaps_s + blocks * (reused_s - used_s)
        sums.as_of_s = reused_s

    def per_second(self, request_class: int) -> float:
        """A class without reuses gets the pooled rate. Before any reuse, all get the same."""
        sums = self.sums[request_class if self.sums[request_class].blocks else _POOLED]
        return float(1 / max(sums.gaps_s / max(sums.blocks, 1), _SHORTEST_GAP_S))


@once_per_trace
def _classes(trace: Trace, turn_classes: int) -> tuple[int, Int64s]:
    """A class is a request type and a turn. The last of `turn_classes` takes all later ones."""
    class_of = np.minimum(_turns(trace), turn_classes - 1).astype(np.int64)
    if trace.request_type is not None:
        class_of += (trace.request_type.codes.astype(np.int64) - UNKNOWN) * turn_classes
    classes, class_of = np.unique(class_of, return_inverse=True)
    return len(classes), class_of


def _turns(trace: Trace) -> Int64s:
    if trace.turn is not None and (trace.turn != UNKNOWN).all():
        return trace.turn.astype(np.int64)
    inferred = infer_conversations(trace, find_reuses(trace)).turn
    return inferred if trace.turn is None else np.where(trace.turn == UNKNOWN, inferred, trace.turn)
