"""The slots that all groups share: who holds them, their keys, and which goes next."""

from typing import Self

import numpy as np

from kvtune.engines.vllm.slots.index import ABSENT, KeyIndex
from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.free_list import FreeList
from kvtune.policies.core.queues import Queues
from kvtune.traces.tree import Int32s

NO_SLOT = 0  # vLLM's null block
_DEMOTED, _CACHED = range(2)


class Slots(Struct):
    """Slot s has its key in entry s, and the key of a prefix that ends inside it in `total + s`."""

    total: int
    keys: KeyIndex
    pins: Int32s
    idle: Queues
    empty: FreeList
    counts: Row

    @classmethod
    def of(cls, total: int, block_tokens: int) -> Self:
        return cls(
            total,
            KeyIndex.of(2 * total, block_tokens),
            new_array(total + 1, np.int32),
            Queues.of(total + 1, queues=2),
            FreeList.of(total),
            new_row(pinned=np.int64, keyed=np.int64, evicted=np.int64),
        )

    def cached(self) -> int:
        return int(self.idle.lengths[_DEMOTED] + self.idle.lengths[_CACHED])

    def find(self, key: int) -> int:
        entry = self.keys.find(key)
        return entry - self.total if entry > self.total else entry

    def is_keyed(self, slot: int) -> bool:
        entries = self.keys.entries
        return bool(entries[slot].key != ABSENT or entries[self.total + slot].key != ABSENT)

    def take(self) -> int:
        """Pin an empty slot, or else evict one. Some slot must be unpinned."""
        if self.counts.pinned + self.cached() < self.total:
            slot = self.empty.take() + 1
        else:
            slot = self.idle.oldest(_DEMOTED if self.idle.lengths[_DEMOTED] else _CACHED)
            self.idle.unlink(slot)
            self.keys.remove(slot)
            self.keys.remove(self.total + slot)
            self.counts.evicted += 1
        self.pins[slot] = 1
        self.counts.pinned += 1
        return slot

    def give_key(self, slot: int, key: int) -> None:
        """The key of a part stays: vLLM drops it here, but gives it again in the same step."""
        self.keys.add(slot, key)
        self.counts.keyed += 1

    def give_partial_key(self, slot: int, key: int) -> None:
        self.keys.remove(self.total + slot)
        self.keys.add(self.total + slot, key)

    def pin(self, slots: Int32s) -> None:
        """Slots that were released together still stand together, and leave their queue as one."""
        links, newest, oldest, count = self.idle.links, NO_SLOT, NO_SLOT, 0
        for slot in slots:
            self.pins[np.uint32(slot)] += 1  # unsigned, to skip the test for a negative index
            if self.pins[np.uint32(slot)] == 1:
                if count and links[np.uint32(oldest)].older != slot:
                    self.unlink(oldest, newest, count)
                    count = 0
                newest, oldest, count = newest if count else slot, slot, count + 1
        if count:
            self.unlink(oldest, newest, count)

    def unlink(self, oldest: int, newest: int, count: int) -> None:
        first, last = self.idle.links[oldest], self.idle.links[newest]
        self.idle.links[first.older].newer = last.newer
        self.idle.links[last.newer].older = first.older
        self.idle.lengths[first.queue] -= count
        self.counts.pinned += count

    def unpin(self, slots: Int32s) -> None:
        """From the last to the first, so that a prompt's tail is evicted before its head."""
        links, end = self.idle.links, -1 - _CACHED
        newest, cached = links[end].older, 0
        for slot in slots[::-1]:
            index = np.uint32(slot)
            self.pins[index] -= slot != NO_SLOT
            if slot == NO_SLOT or self.pins[index]:
                continue
            if self.is_keyed(slot):
                links[index].older, links[index].queue, links[newest].newer = newest, _CACHED, slot
                newest, cached = slot, cached + 1
            else:
                self.empty.give_back(slot - 1)
                self.counts.pinned -= 1
        links[end].older, links[newest].newer = newest, end
        self.idle.lengths[_CACHED] += cached
        self.counts.pinned -= cached

    def demote(self, key: int) -> None:
        slot = self.find(key)
        if slot != NO_SLOT and not self.pins[slot]:
            self.idle.move(_DEMOTED, slot)
