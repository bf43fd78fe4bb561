"""Doubly linked queues over numbered items."""

from typing import Self

import numpy as np

from kvtune.native.structs import Struct, Table, new_table
from kvtune.traces.tree import Int32s


class Queues(Struct):
    """Queues 0, 1, ... that share their items: an item is in at most one of them.

    Each queue is a ring through a sentinel, the link at index -1 - queue. So a negative item
    means that a queue has ended.
    """

    links: Table
    lengths: Int32s

    @classmethod
    def of(cls, items: int, queues: int = 1) -> Self:
        links = new_table(items + queues, older=np.int32, newer=np.int32, queue=np.int32)
        links.older[items:] = links.newer[items:] = np.arange(-queues, 0)
        return cls(links, np.zeros(queues, np.int32))

    def oldest(self, queue: int) -> int:
        return int(self.links[-1 - queue].newer)

    def newest(self, queue: int) -> int:
        return int(self.links[-1 - queue].older)

    def queue_of(self, item: int) -> int:
        """Return the queue that `item` is in, or was in last."""
        return int(self.links[item].queue)

    def push(self, queue: int, item: int) -> None:
        """Add `item` as the newest."""
        self.insert_before(queue, item, -1 - queue)

    def insert_before(self, queue: int, item: int, newer: int) -> None:
        link = self.links[item]
        link.older, link.newer, link.queue = self.links[newer].older, newer, queue
        self.links[link.older].newer = item
        self.links[newer].older = item
        self.lengths[queue] += 1

    def unlink(self, item: int) -> None:
        link = self.links[item]
        self.links[link.older].newer = link.newer
        self.links[link.newer].older = link.older
        self.lengths[link.queue] -= 1

    def move(self, queue: int, item: int) -> None:
        """Take `item` from its queue and make it the newest of `queue`."""
        self.unlink(item)
        self.push(queue, item)

    def lowest_consecutive(self, item: int, lowest: int) -> int:
        """Follow `item`, `item - 1`, ... for as long as each is the next newer one in its queue.

        Blocks that were used together stand like that, and can then move together.
        """
        while item > lowest and self.links[item].newer == item - 1:
            item -= 1
        return item

    def push_range(self, queue: int, oldest: int, newest: int) -> None:
        """Push the items from `oldest` down to `newest`, which are in no queue."""
        for item in range(newest, oldest + 1):
            link = self.links[np.uint32(item)]  # unsigned, to skip the test for a negative index
            link.older, link.newer, link.queue = item + 1, item - 1, queue
        sentinel = self.links[-1 - queue]
        self.links[oldest].older, self.links[newest].newer = sentinel.older, -1 - queue
        self.links[sentinel.older].newer = oldest
        sentinel.older = newest
        self.lengths[queue] += oldest - newest + 1

    def unlink_range(self, oldest: int, newest: int) -> None:
        first, last = self.links[oldest], self.links[newest]
        self.links[first.older].newer = last.newer
        self.links[last.newer].older = first.older
        self.lengths[first.queue] -= oldest - newest + 1

    def move_range(self, queue: int, oldest: int, newest: int) -> None:
        """Move the items from `oldest` down to `newest` to the new end of `queue`."""
        first, last, sentinel = self.links[oldest], self.links[newest], self.links[-1 - queue]
        self.links[first.older].newer = last.newer
        self.links[last.newer].older = first.older
        first.older, last.newer = sentinel.older, -1 - queue
        self.links[first.older].newer = oldest
        sentinel.older = newest
        if first.queue != queue:
            self.lengths[first.queue] -= oldest - newest + 1
            self.lengths[queue] += oldest - newest + 1
            for link in self.links[newest : oldest + 1]:
                link.queue = queue
