"""vLLM demotes the states that a linear conversation has left behind, but for its last two."""

from typing import Self

import numpy as np

from kvtune.engines.vllm.slots.index import ABSENT, KeyIndex
from kvtune.engines.vllm.slots.store import NO_SLOT, Slots
from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.free_list import FreeList
from kvtune.traces.tree import Int64s

_FRESH, _USED = -1, -2


class Tips(Struct):
    """One recurrent group's table from a state's key to _FRESH, _USED or its parent's key."""

    keys: KeyIndex
    values: Int64s
    numbers: FreeList
    size: Row

    @classmethod
    def of(cls, entries: int, block_tokens: int) -> Self:
        index, values = KeyIndex.of(entries, block_tokens), new_array(entries + 1, np.int64)
        return cls(index, values, FreeList.of(entries), new_row(entries=np.int64))

    def note_finish(self, slots: Slots, resumed: int, tip: int, junction: int) -> None:
        """The arguments are the keys of a request's states, or ABSENT."""
        self.pop(junction)
        if tip in (ABSENT, resumed, junction):
            return
        parent = self.pop(resumed)
        if parent in (ABSENT, _USED):
            self.put(tip, _FRESH)
        else:
            self.put(resumed, _USED)
            self.put(tip, resumed)
            if parent != _FRESH and self.pop(parent) not in (ABSENT, _FRESH):
                slots.demote(parent)
        if self.size.entries > slots.total + 1:
            for row in self.keys.entries:
                if row.key != ABSENT and slots.find(row.key) == NO_SLOT:
                    self.pop(row.key)

    def pop(self, key: int) -> int:
        entry = self.keys.find(key)
        if entry == ABSENT:
            return ABSENT
        self.keys.remove(entry)
        self.numbers.give_back(entry - 1)
        self.size.entries -= 1
        return int(self.values[entry])

    def put(self, key: int, value: int) -> None:
        self.pop(key)
        entry = self.numbers.take() + 1
        self.keys.add(entry, key)
        self.values[entry] = value
        self.size.entries += 1
