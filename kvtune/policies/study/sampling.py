"""Picks the block that is furthest away in time for its cost, out of a random sample."""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.interface import Setup
from kvtune.policies.core.rng import Rng
from kvtune.traces.tree import Floats, Int32s

_OFFSET_MASK = 4095

Samples = Annotated[int, Meta(ge=1, le=_OFFSET_MASK + 1)]
Seed = Annotated[int, Meta(ge=0)]


def inverse_cost_by_depth(setup: Setup) -> Floats:
    """Return one over the cost of computing the block at each depth."""
    return 1 / np.diff(setup.prefix_cost)


class ShuffledSlots(Struct):
    """Slots in shuffled order, so that neighbours are a sample which vector code can score."""

    slot_at: Int32s
    time_at: Floats
    inverse_cost_at: Floats
    place_of: Int32s  # by slot
    size: Row
    rng: Rng
    samples: int

    @classmethod
    def of(cls, setup: Setup, slots: int, samples: int, seed: int) -> Self:
        kinds = (np.int32, np.float64, np.float64)
        slot_at, time_at, inverse_cost_at = (new_array(setup.most_cached_blocks, k) for k in kinds)
        place_of, size = new_array(slots, np.int32), new_row(slots=np.int64)
        return cls(slot_at, time_at, inverse_cost_at, place_of, size, Rng.of(seed), samples)

    def add(self, slot: int, time: float, inverse_cost: float) -> None:
        place = self.rng.below(self.size.slots + 1)
        if place < self.size.slots:
            self.move(place, self.size.slots)
        self.size.slots += 1
        self.slot_at[place], self.time_at[place], self.inverse_cost_at[place] = (
            slot,
            time,
            inverse_cost,
        )
        self.place_of[slot] = place

    def discard(self, slot: int) -> None:
        self.size.slots -= 1
        self.move(self.size.slots, int(self.place_of[slot]))

    def move(self, source: int, target: int) -> None:
        slot = self.slot_at[source]
        self.slot_at[target], self.place_of[slot] = slot, target
        self.time_at[target] = self.time_at[source]
        self.inverse_cost_at[target] = self.inverse_cost_at[source]

    def pick(self, now: float) -> int:
        """Return the sampled slot with the largest |now - time| / cost. There must be one."""
        size = int(self.size.slots)
        start = self.rng.below(size)
        stop = start + min(self.samples, size)
        best = self.best_between(start, min(stop, size), 0, now)
        if stop > size:
            best = max(best, self.best_between(0, stop - size, size - start, now))
        place = start + (best & _OFFSET_MASK)
        return int(self.slot_at[place - size if place >= size else place])

    def best_between(self, start: int, stop: int, first_offset: int, now: float) -> int:
        """Return the bits of the top score, with its offset in the sample as the last of them.

        Positive floats sort as their bits do, and a maximum of integers can be vectorized.
        """
        times, inverse_cost = self.time_at[start:stop], self.inverse_cost_at[start:stop]
        best = 0
        for offset in range(len(times)):
            bits = np.float64(abs(now - times[offset]) * inverse_cost[offset]).view(np.int64)
            best = max(best, int(bits) & ~_OFFSET_MASK | first_offset + offset)
        return best
