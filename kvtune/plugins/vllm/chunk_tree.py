"""The cached chunks as a tree, which gives them up from its leaves."""

import heapq
from collections.abc import Collection, Sequence
from operator import attrgetter

from kvtune.plugins.vllm.entry import NO_ROW, Entry
from kvtune.plugins.vllm.forecaster import Forecaster
from kvtune.plugins.vllm.leaf_table import LeafTable

_END_TOKEN = attrgetter("end_token")


class ChunkTree:
    def __init__(self, capacity_chunks: int) -> None:
        self.entries: dict[bytes, Entry] = {}
        self.leaves = LeafTable(capacity_chunks)
        self._pinned_chunks = 0

    def add(self, entry: Entry) -> None:
        self.entries[entry.key] = entry
        self._pinned_chunks += entry.is_pinned

    def drop(self, entry: Entry) -> Entry | None:
        """Return its parent, which the caller must `update_leaf_row`."""
        del self.entries[entry.key]
        self.leaves.discard(entry)
        self._pinned_chunks -= entry.is_pinned
        parent, entry.parent, entry.is_cached = entry.parent, None, False
        if parent:
            parent.children -= 1
        return parent

    def set_pinned(self, entry: Entry, is_pinned: bool) -> None:
        self._pinned_chunks += is_pinned - entry.is_pinned
        entry.is_pinned = is_pinned
        if not entry.children:
            self.update_leaf_row(entry)

    def update_leaf_row(self, entry: Entry | None) -> None:
        """Bring the table of leaves up to date with a change to `entry`."""
        if entry is None:
            return
        if not entry.is_free_leaf():
            self.leaves.discard(entry)
        elif entry.row == NO_ROW:
            self.leaves.add(entry)

    def assign_to_request(self, path: Sequence[Entry], request: int) -> list[Entry]:
        """Link up `path`, head first, and give it to `request`. Return the chunks above it too.

        Those are hidden when HBM served them, but the request has used them all the same.
        """
        above: Entry | None = None
        for entry in path:
            if above and entry.parent is not above:
                self._link(entry, above)
            if entry.row != NO_ROW:
                self.leaves.discard(entry)
            entry.last_user, above = request, entry
        hidden, above = [], path[0].parent
        while above and above.is_cached:
            above.last_user = request
            hidden.append(above)
            above = above.parent
        for entry in path:
            if not entry.children:
                self.update_leaf_row(entry)
        return hidden

    def _link(self, entry: Entry, above: Entry) -> None:
        """A request can skip chunks, so the deepest ancestor that any has shown is the parent."""
        parent = entry.parent
        floor = parent.end_token if parent and parent.is_cached else 0
        if floor < above.end_token < entry.end_token:
            entry.parent = above
            above.children += 1
            if parent:
                parent.children -= 1
                self.update_leaf_row(parent)

    def can_free(self, count: int, protected: Collection[bytes]) -> bool:
        unpinned = len(self.entries) - self._pinned_chunks
        if unpinned - len(protected) >= count:
            return True
        kept = (entry for key in protected if (entry := self.entries.get(key)))
        return unpinned - sum(not entry.is_pinned for entry in kept) >= count

    def evict(
        self, count: int, protected: Collection[bytes], forecaster: Forecaster, now_s: float
    ) -> list[Entry]:
        """Drop and return `count` chunks. `can_free` must have said yes."""
        victims: list[Entry] = []
        spared: list[Entry] = []
        while len(victims) < count and len(self.leaves):
            front, from_token = self.leaves.take_cheapest(forecaster, now_s)
            user = front[0].last_user
            while front and len(victims) < count:
                front.sort(key=_END_TOKEN)  # a hit needs every group, so they shrink in step
                leaf = front.pop()
                if leaf.key in protected:
                    spared.append(leaf)
                    continue
                victims.append(leaf)
                parent = self.drop(leaf)
                if parent and parent.is_free_leaf():
                    is_alike = parent.last_user == user and parent.end_token > from_token
                    (front.append if is_alike else self.leaves.add)(parent)
            spared += front
        for entry in self._last_resorts(count - len(victims), protected):
            victims.append(entry)
            self.update_leaf_row(self.drop(entry))
        for entry in spared:
            self.update_leaf_row(entry)
        return victims

    def _last_resorts(self, count: int, protected: Collection[bytes]) -> list[Entry]:
        """With no free leaf left: the deepest chunks, and leased ones last."""
        if not count:
            return []
        return heapq.nsmallest(
            count,
            (e for e in self.entries.values() if not e.is_pinned and e.key not in protected),
            key=lambda entry: (entry.is_leased, -entry.end_token),
        )
