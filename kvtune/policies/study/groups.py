"""Blocks that an engine tracks as one entry: a chunk, a radix node or a conversation."""

from typing import Any, Self

import numpy as np

from kvtune.native.structs import Row, Struct, Table, new_array, new_row, new_table
from kvtune.policies.core.free_list import FreeList
from kvtune.policies.core.interface import Setup
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.spans import Spans
from kvtune.policies.study.probation import PROBATION, Probation, probation_parts
from kvtune.traces.tree import NO_RUN, Int32s

BY_RECENCY = 0


class Groups(Struct):
    """Groups of slots. A group lives for as long as it has a member."""

    members: Queues  # one queue a group
    order: Queues
    rows: Table
    listed: Int32s  # every group, without gaps, for sampling
    pool: FreeList
    size: Row

    @classmethod
    def of(cls, setup: Setup, slots: int) -> Self:
        groups = setup.most_cached_blocks + 1
        rows = new_table(groups, used_at=np.int64, place=np.int32, conversation=np.int32)
        lists = (Queues.of(slots, groups), Queues.of(groups), rows, new_array(groups, np.int32))
        return cls(*lists, FreeList.of(groups), new_row(groups=np.int64, peak_entries=np.int64))

    def create(self, used_at: int) -> int:
        """Return a new group, the newest, which must get a member at once."""
        group = self.pool.take()
        self.rows[group].used_at, self.rows[group].place = used_at, self.size.groups
        self.listed[self.size.groups] = group
        self.size.groups += 1
        self.order.push(BY_RECENCY, group)
        return group

    def discard(self, slot: int) -> None:
        group = self.members.queue_of(slot)
        self.members.unlink(slot)
        if not self.members.lengths[group]:
            self.size.groups -= 1
            last, place = self.listed[self.size.groups], self.rows[group].place
            self.listed[place], self.rows[last].place = last, place
            self.order.unlink(group)
            self.pool.give_back(group)


class Grouped(Probation):
    """Groups the blocks of each use along their path, and evicts the oldest group whole.

    Blocks leave their group when they are pinned, so a use of part of a group splits it. A group's
    members stand deepest first.
    """

    groups: Groups

    def ends_group(self, slot: int) -> bool:
        """Whether a block's children belong to other groups than its own."""
        raise NotImplementedError

    def enter_main(self, slot: int, used_at: int) -> None:
        groups = self.groups
        group = groups.order.newest(BY_RECENCY)
        if (
            group < 0
            or groups.rows[group].used_at != used_at
            or self.ends_group(slot)
            or self.parent_block(groups.members.newest(group)) != self.slots.block_in(slot)
        ):
            group = groups.create(used_at)
        groups.members.push(group, slot)

    def leave_main(self, slot: int) -> None:
        self.groups.discard(slot)

    def evict_from_main(self, blocks: int, evicted: Spans) -> None:
        group = self.groups.order.oldest(BY_RECENCY)
        if group >= 0:
            for _ in range(self.groups.members.lengths[group]):
                self.evict_slot(self.groups.members.oldest(group), evicted)

    def after_release(self) -> None:
        size = self.groups.size
        size.peak_entries = max(size.peak_entries, size.groups + self.queues.lengths[PROBATION])

    def peak_metadata_entries(self) -> int:
        return int(self.groups.size.peak_entries)

    def parent_block(self, slot: int) -> int:
        """Return the block above that in `slot`, or a negative number."""
        tree, run, block = self.slots.tree, self.slots.run[slot], self.slots.block_in(slot)
        if block > tree.first_block[run]:
            return block - 1
        return NO_RUN if tree.parent[run] == NO_RUN else tree.first_block[tree.parent[run] + 1] - 1


def grouped_parts(setup: Setup, probation: float) -> tuple[int, tuple[Any, ...]]:
    """Return the length for an array of per-slot state, and the fields of a Grouped."""
    room, parts = probation_parts(setup, probation)
    return room, (*parts, Groups.of(setup, room))


def blocks_in_chunk(setup: Setup, chunk_tokens: int) -> int:
    return -(-chunk_tokens // setup.trace.block_tokens)
