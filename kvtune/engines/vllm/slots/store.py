"""The slots that all groups share: who holds them, their keys, and which goes next."""

from typing import Self

import numpy as np

from kvtune.engines.vllm.slots.index import ABSENT, KeyIndex
from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.pool import Pool
from kvtune.policies.core.queues import Queues
from kvtune.traces.tree import Int32s

NO_SLOT = 0  # vLLM's null block
_DEMOTED, _CACHED = range(2)


class Slots(Struct):
    """Slot s has its key in entry s, and the key of a prefix that ends inside it in `total + s`."""

    total: int
    index: KeyIndex
    pins: Int32s
    idle: Queues
    empty: Pool
    counts: Row

    @classmethod
    def of(cls, total: int, block_tokens: int) -> Self:
        return cls(
            total,
            KeyIndex.of(2 * total, block_tokens),
            new_array(total + 1, np.int32),
            Queues.of(total + 1, queues=2),
            Pool.of(total),
            new_row(pinned=np.int64, keyed=np.int64, evicted=np.int64),
        )

    def cached(self) -> int:
        return int(self.idle.lengths[_DEMOTED] + self.idle.lengths[_CACHED])

    def find(self, key: int) -> int:
        entry = self.index.find(key)
        return entry - self.total if entry > self.total else entry

    def is_keyed(self, slot: int) -> bool:
        entries = self.index.entries
        return bool(entries[slot].key != ABSENT or entries[self.total + slot].key != ABSENT)

    def take(self) -> int:
        """Pin an empty slot, or else evict one. Some slot must be unpinned."""
        if self.counts.pinned + self.cached() < self.total:
            slot = self.empty.take() + 1
        else:
            slot = self.idle.oldest(_DEMOTED if self.idle.lengths[_DEMOTED] else _CACHED)
            self.idle.unlink(slot)
            self.index.remove(slot)
            self.index.remove(self.total + slot)
            self.counts.evicted += 1
        self.pins[slot] = 1
        self.counts.pinned += 1
        return slot

    def give_key(self, slot: int, key: int) -> None:
        self.index.remove(self.total + slot)  # a whole block's key replaces that of its part
        self.index.add(slot, key)
        self.counts.keyed += 1

    def give_partial_key(self, slot: int, key: int) -> None:
        self.index.remove(self.total + slot)
        self.index.add(self.total + slot, key)

    def pin(self, slot: int) -> None:
        if not self.pins[slot]:
            self.idle.unlink(slot)
            self.counts.pinned += 1
        self.pins[slot] += 1

    def unpin(self, slot: int) -> None:
        self.pins[slot] -= 1
        if not self.pins[slot]:
            self.counts.pinned -= 1
            if self.is_keyed(slot):
                self.idle.push(_CACHED, slot)
            else:
                self.empty.give_back(slot - 1)

    def demote(self, key: int) -> None:
        slot = self.find(key)
        if slot != NO_SLOT and not self.pins[slot]:
            self.idle.move(_DEMOTED, slot)
