"""Conversations of requests that name their parent, in whatever order they were read."""

from array import array
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from kvtune.traces.numbering import turns_of
from kvtune.traces.trace import UNKNOWN, Trace


class ParentLinks:
    """Hears of every request that the builder gets, in the same order."""

    def __init__(self) -> None:
        self._towards_root: dict[Hashable, Hashable] = {}
        self._keys: list[Hashable | None] = []
        self._arrival_ns = array("q")

    def add(self, arrival_ns: int, key: Hashable | None, parent: Hashable | None) -> None:
        self._arrival_ns.append(arrival_ns)
        self._keys.append(key)
        if key is not None and parent is not None:
            own_root, parent_root = self._root(key), self._root(parent)
            if own_root != parent_root:
                self._towards_root[own_root] = parent_root

    def label(self, trace: Trace) -> Trace:
        conversation = np.full(len(trace), UNKNOWN, np.int32)
        numbers: dict[Hashable, int] = {}
        for row, read_at in enumerate(np.argsort(self._arrival_ns, kind="stable").tolist()):
            if (key := self._keys[read_at]) is not None:
                conversation[row] = numbers.setdefault(self._root(key), len(numbers))
        return (
            replace(trace, conversation=conversation, turn=turns_of(conversation))
            if numbers
            else trace
        )

    def _root(self, key: Hashable) -> Hashable:
        path = []
        while key in self._towards_root:
            path.append(key)
            key = self._towards_root[key]
        self._towards_root.update(dict.fromkeys(path, key))
        return key
