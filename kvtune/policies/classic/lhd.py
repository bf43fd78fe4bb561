"""Least hit density (Beckmann, Chen and Cidon, NSDI 2018).

Of some sampled blocks it evicts the one that should give the fewest hits per time held, judging by
past blocks of its age and class. A class is the age at the last hit. A few blocks, the explorers,
are kept regardless, to show what old age brings.

Departures: a request's blocks share one stamp, and the chosen block's neighbours that tie with it
go next, deepest first, without a new sample. Age buckets are logarithmic, so need no coarsening.
The model is refitted at an interval that follows the capacity. A block that moves to another tier
has been asked for, which counts as a hit.
"""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta

from kvtune.native.bits import highest_bit
from kvtune.native.structs import Row, Table, new_row, new_table
from kvtune.policies.classic.hit_density import CLASSES, HitDensity
from kvtune.policies.classic.sample_set import SampleSet
from kvtune.policies.core.block_policy import BlockPolicy
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.core.slots import PAGE_BLOCKS, Slots
from kvtune.policies.core.spans import Spans

NEVER_HIT = 0  # a class
EXPLORER_SHARE = 0.01
EXPLORED_CAPACITIES = 32  # the age up to which an explorer is kept
FIT_CAPACITIES = 4
FEWEST_ACCESSES_PER_FIT = 1000


class Lhd(BlockPolicy):
    sample_set: SampleSet
    lives: Table  # by slot
    model: HitDensity
    capacity_blocks: int
    samples: int
    state: Row

    @classmethod
    def build(
        cls,
        setup: Setup,
        samples: Annotated[int, Meta(ge=1, le=4096)] = 32,
        seed: Annotated[int, Meta(ge=0)] = 0,
    ) -> Self:
        slots = Slots.of(setup)
        lives = new_table(slots.room(), start=np.int64, block_class=np.uint8, explores=np.bool_)
        clocks = dict.fromkeys(("accesses", "stamp", "last_fit"), np.int64)
        state = new_row(**clocks, free_explorers=np.int64, tied_lowest=np.int64, tied_end=np.int64)
        state["free_explorers"] = max(int(setup.capacity_blocks * EXPLORER_SHARE), 1)
        sample_set = SampleSet.of(slots.room(), seed)
        return cls(
            slots, sample_set, lives, HitDensity.empty(), setup.capacity_blocks, samples, state
        )

    def advance(self, now: Moment, evicted: Spans) -> None:
        state = self.state
        state.stamp = state.accesses
        waited = state.stamp - state.last_fit
        if waited >= FEWEST_ACCESSES_PER_FIT and waited // FIT_CAPACITIES >= self.capacity_blocks:
            self.model.fit()
            state.last_fit = state.stamp

    def on_hit(self, slot: int, now: Moment) -> None:
        life, age = self.lives[slot], self.age_of(slot)
        self.model.count_hit(life.block_class, age)
        octaves_over_capacity = highest_bit(age | 1) - highest_bit(self.capacity_blocks)
        block_class = min(max(CLASSES // 2 + octaves_over_capacity, NEVER_HIT + 1), CLASSES - 1)
        # An explorer passes its place on, or hot blocks would come to hold them all.
        self.state.free_explorers += life.explores
        self.start_life(slot, block_class, not life.explores)

    def on_insert(self, slot: int, now: Moment) -> None:
        self.sample_set.add(slot)
        self.start_life(slot, NEVER_HIT, True)

    def start_life(self, slot: int, block_class: int, may_explore: bool) -> None:
        life, state = self.lives[slot], self.state
        life.start, life.block_class = state.stamp, block_class
        life.explores = may_explore and state.free_explorers > 0
        state.free_explorers -= life.explores
        state.accesses += 1

    def on_remove(self, slot: int) -> None:
        self.model.count_hit(self.lives[slot].block_class, self.age_of(slot))
        self.sample_set.discard_later(slot, self.slots.block_in(slot))
        self.end_life(slot)

    def end_life(self, slot: int) -> None:
        self.state.free_explorers += self.lives[slot].explores
        self.lives[slot].start = NONE  # it may still count as cached, but now ties with nothing

    def before_evictions(self) -> None:
        self.sample_set.restart()
        self.state.tied_lowest = self.state.tied_end = 0

    def take_victim(self, now: Moment) -> int:
        state = self.state
        if state.tied_end == state.tied_lowest:
            chosen = self.least_dense_of_sample()
            if chosen < 0:
                return NONE
            state.tied_lowest, state.tied_end = self.tied_neighbours(chosen)
        state.tied_end -= 1
        victim = int(state.tied_end)
        self.model.count_eviction(self.lives[victim].block_class, self.age_of(victim))
        self.sample_set.discard(victim)
        self.end_life(victim)
        return victim

    def least_dense_of_sample(self) -> int:
        """The older block loses a tie, so until the first fit this is a sampled LRU."""
        chosen, least_density, greatest_age = NONE, np.inf, NONE
        for _ in range(self.samples):
            slot = self.sample_set.draw_unpinned(self.slots)
            if slot < 0:
                break
            life, age = self.lives[slot], self.age_of(slot)
            is_spared = life.explores and age // EXPLORED_CAPACITIES < self.capacity_blocks
            density = np.inf if is_spared else self.model.at(life.block_class, age)
            if density < least_density or (density == least_density and age > greatest_age):
                chosen, least_density, greatest_age = slot, density, age
        return chosen

    def tied_neighbours(self, chosen: int) -> tuple[int, int]:
        """Return the slots [lowest, end) around `chosen`, in its page, that rank as it does."""
        lowest, end = chosen, chosen + 1
        while lowest % PAGE_BLOCKS and self.ties(lowest - 1, chosen):
            lowest -= 1
        while end % PAGE_BLOCKS and self.ties(end, chosen):
            end += 1
        return lowest, end

    def ties(self, slot: int, chosen: int) -> bool:
        life, other = self.lives[slot], self.lives[chosen]
        is_alike = life.block_class == other.block_class and life.explores == other.explores
        is_idle = self.slots.is_cached(slot) and not self.slots.is_pinned(slot)
        return bool(life.start == other.start and is_alike and is_idle)

    def age_of(self, slot: int) -> int:
        return int(self.state.stamp - self.lives[slot].start)
