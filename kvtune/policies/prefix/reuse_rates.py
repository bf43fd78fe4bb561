"""Classes of requests, and how soon the blocks of each have come back so far."""

import math
from typing import Self

import numpy as np

from kvtune.analysis.conversations import infer_conversations
from kvtune.analysis.reuses import find_reuses
from kvtune.native.structs import Row, Struct, Table, new_row, new_table
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.traces.tree import Floats, Int64s

_POOLED = -1
_SHORTEST_GAP_S = 1e-3  # keeps the rate finite where requests share a timestamp


class ReuseRates(Struct):
    """Fits an exponential to the gaps between uses of a block, by the class of the earlier use."""

    class_of: Int64s  # by request
    arrival_s: Floats
    reuses: Table
    sums: Table  # by class, and last for all of them
    progress: Row
    half_life_s: float

    @classmethod
    def of(cls, trace: Trace, turn_classes: int, half_life_s: float) -> Self:
        """A class is a request type and a turn. The last of `turn_classes` takes all later ones."""
        reuses = find_reuses(trace)
        class_of = np.minimum(_turns(trace, reuses), turn_classes - 1).astype(np.int64)
        if trace.request_type is not None:
            class_of += (trace.request_type.codes.astype(np.int64) - UNKNOWN) * turn_classes
        classes, class_of = np.unique(class_of, return_inverse=True)
        sums = new_table(len(classes) + 1, blocks=np.float64, gaps_s=np.float64, as_of_s=np.float64)
        return cls(class_of, trace.arrival_s, reuses, sums, new_row(reuses=np.int64), half_life_s)

    def learn_up_to(self, request: int) -> None:
        for reuse in self.reuses[self.progress.reuses :]:
            if reuse.request > request:
                return
            self.add(self.class_of[reuse.previous], reuse)
            self.add(_POOLED, reuse)
            self.progress.reuses += 1

    def add(self, request_class: int, reuse: Row) -> None:
        sums, time_s = self.sums[request_class], self.arrival_s[reuse.request]
        kept = math.pow(0.5, (time_s - sums.as_of_s) / self.half_life_s)
        sums.blocks = kept * sums.blocks + reuse.blocks
        sums.gaps_s = kept * sums.gaps_s + reuse.blocks * (time_s - self.arrival_s[reuse.previous])
        sums.as_of_s = time_s

    def per_second(self, request_class: int) -> float:
        """A class without reuses gets the pooled rate. Before any reuse, all get the same."""
        sums = self.sums[request_class if self.sums[request_class].blocks else _POOLED]
        return float(1 / max(sums.gaps_s / max(sums.blocks, 1), _SHORTEST_GAP_S))


def _turns(trace: Trace, reuses: Table) -> Int64s:
    if trace.turn is not None and (trace.turn != UNKNOWN).all():
        return trace.turn.astype(np.int64)
    inferred = infer_conversations(trace, reuses).turn
    return inferred if trace.turn is None else np.where(trace.turn == UNKNOWN, inferred, trace.turn)
