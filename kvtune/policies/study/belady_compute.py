"""BeladyCompute (Liu, Yu and Yang, arXiv 2609.28870): evict the largest time to next use / cost.

An oracle, but a heuristic and no bound. A wide lead over `belady` in compute saved says that cost
matters on a trace. Time counts block accesses. It samples as `random-compute` does.
"""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, new_row
from kvtune.policies.core.future import Future
from kvtune.policies.core.interface import Moment, Setup
from kvtune.policies.core.spans import Spans
from kvtune.policies.study.probation import probation_parts
from kvtune.policies.study.random_compute import Sampled
from kvtune.policies.study.sampling import Samples, Seed, ShuffledSlots, inverse_cost_by_depth
from kvtune.traces.tree import Floats

_NEVER = 1e30  # finite, so that cost still orders the blocks that never return


class BeladyCompute(Sampled):
    future: Future
    accesses_before: Floats  # by request
    arrived: Row

    @classmethod
    def build(cls, setup: Setup, samples: Samples = 128, seed: Seed = 0) -> Self:
        trace = setup.trace
        room, parts = probation_parts(setup, 0.0)
        parts += (ShuffledSlots.of(setup, room, samples, seed), inverse_cost_by_depth(setup))
        accesses_before = np.append(np.cumsum(trace.blocks) - trace.blocks, _NEVER)
        parts += (Future.of(trace), accesses_before, new_row(request=np.int64))
        return cls(*parts)

    def advance(self, now: Moment, evicted: Spans) -> None:
        self.future.advance_past(now.request)
        self.arrived.request = now.request

    def current_time(self) -> float:
        return float(self.accesses_before[self.arrived.request])

    def enter_main(self, slot: int, used_at: int) -> None:
        next_use = self.accesses_before[self.future.next_request[self.slots.run[slot]]]
        self.shuffled.add(slot, next_use, self.inverse_cost[self.slots.depth_of(slot)])
