"""A binary min-heap over numbered items, any of which can be withdrawn."""

from typing import Self

import numpy as np

from kvtune.native.jit import helper
from kvtune.native.structs import Row, Struct, Table, new_array, new_row, new_table
from kvtune.policies.core.interface import NONE
from kvtune.traces.tree import Int32s


class Heap(Struct):
    """Orders items by `key`, then by `tie`."""

    entries: Table
    place: Int32s
    size: Row

    @classmethod
    def of(cls, items: int) -> Self:
        entries = new_table(items, key=np.float64, tie=np.int64, number=np.int32)
        return cls(entries, new_array(items, np.int32), new_row(entries=np.int64))

    def lowest(self) -> int:
        return int(self.entries[0].number) if self.size.entries else NONE

    def key_of(self, item: int) -> float:
        return float(self.entries[self.place[item]].key)

    def insert(self, item: int, key: float, tie: int) -> None:
        self.size.entries += 1
        self.settle(self.size.entries - 1, item, key, tie)

    def update(self, item: int, key: float, tie: int) -> None:
        self.settle(int(self.place[item]), item, key, tie)

    def withdraw(self, item: int) -> None:
        self.size.entries -= 1
        last = self.entries[self.size.entries]
        if last.number != item:
            self.settle(int(self.place[item]), int(last.number), last.key, last.tie)

    def settle(self, hole: int, item: int, key: float, tie: int) -> None:
        """Move the empty place `hole` up or down until `item` belongs there."""
        entries = self.entries
        while hole and not _is_below(entries[(hole - 1) >> 1], key, tie):
            hole = self.fill(hole, (hole - 1) >> 1)
        while 2 * hole + 1 < self.size.entries:
            child = 2 * hole + 1
            if child + 1 < self.size.entries:
                child += _is_below(entries[child + 1], entries[child].key, entries[child].tie)
            if not _is_below(entries[child], key, tie):
                break
            hole = self.fill(hole, child)
        entries[hole].key, entries[hole].tie, entries[hole].number = key, tie, item
        self.place[item] = hole

    def fill(self, hole: int, source: int) -> int:
        self.entries[hole] = self.entries[source]
        self.place[self.entries[hole].number] = hole
        return source


@helper
def _is_below(entry: Row, key: float, tie: int) -> bool:
    return bool((entry.key < key) | ((entry.key == key) & (entry.tie < tie)))
