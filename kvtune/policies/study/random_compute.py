"""RandomCompute (Liu, Yu and Yang, arXiv 2609.28870): of a sample, evict the lowest cost / age.

Age counts block accesses, and the blocks of a request share one stamp. Shallow blocks are the
cheap ones, so it leaves holes, and pays only under the hit rule `any`.

Departures: a sample is a stretch of a shuffled list, not independent draws. A block's cost is the
cost model's; without a model all cost the same, which makes this a sampled LRU.
"""

from typing import Self

from kvtune.policies.core.interface import Setup
from kvtune.policies.core.spans import Spans
from kvtune.policies.study.probation import Probation, Share, probation_parts
from kvtune.policies.study.sampling import Samples, Seed, ShuffledSlots, inverse_cost_by_depth
from kvtune.traces.tree import Floats


class Sampled(Probation):
    shuffled: ShuffledSlots
    inverse_cost: Floats  # by depth

    def current_time(self) -> float:
        """Return the time from which the times in `shuffled` are measured."""
        raise NotImplementedError

    def leave_main(self, slot: int) -> None:
        self.shuffled.discard(slot)

    def evict_from_main(self, blocks: int, evicted: Spans) -> None:
        if self.shuffled.size.slots:
            self.evict_slot(self.shuffled.pick(self.current_time()), evicted)


class RandomCompute(Sampled):
    @classmethod
    def build(
        cls, setup: Setup, samples: Samples = 128, probation: Share = 0.0, seed: Seed = 0
    ) -> Self:
        room, parts = probation_parts(setup, probation)
        parts += (ShuffledSlots.of(setup, room, samples, seed), inverse_cost_by_depth(setup))
        return cls(*parts)

    def current_time(self) -> float:
        return float(self.clock.accesses + 1)  # no age is zero, or cost would count for nothing

    def enter_main(self, slot: int, used_at: int) -> None:
        self.shuffled.add(slot, float(used_at), self.inverse_cost[self.slots.depth_of(slot)])
