"""Finds numbered entries by key."""

from typing import Self

import numpy as np

from kvtune.native.structs import Struct, Table, new_array, new_table
from kvtune.traces.tree import Int32s

ABSENT = 0  # neither a key nor an entry
GROUP_BITS = 12
_GROUP_STRIDE = 40_503


class KeyIndex(Struct):
    """A key is a token's number, then a group's. A prompt's keys fall in neighbouring buckets.

    Entries may share a key. The one added first is found.
    """

    buckets: Int32s
    entries: Table
    shift: int

    @classmethod
    def of(cls, entries: int, tokens_apart: int) -> Self:
        buckets = new_array(1 << entries.bit_length(), np.int32)
        rows = new_table(entries + 1, key=np.int64, next=np.int32)
        return cls(buckets, rows, GROUP_BITS + tokens_apart.bit_length() - 1)

    def bucket_of(self, key: int) -> int:
        group = key & ((1 << GROUP_BITS) - 1)
        return ((key >> self.shift) + group * _GROUP_STRIDE) & (len(self.buckets) - 1)

    def find(self, key: int) -> int:
        entry = self.buckets[np.uint64(self.bucket_of(key))]
        while entry != ABSENT and self.entries[np.uint32(entry)].key != key:
            entry = self.entries[np.uint32(entry)].next
        return int(entry)

    def add(self, entry: int, key: int) -> None:
        self.entries[entry].key, self.entries[entry].next = key, ABSENT
        self.relink(key, ABSENT, entry)

    def remove(self, entry: int) -> None:
        row = self.entries[entry]
        if row.key != ABSENT:
            self.relink(row.key, entry, row.next)
            row.key = ABSENT

    def relink(self, key: int, old: int, new: int) -> None:
        bucket = self.bucket_of(key)
        before = self.buckets[bucket]
        if before == old:
            self.buckets[bucket] = new
            return
        while self.entries[before].next != old:
            before = self.entries[before].next
        self.entries[before].next = new
