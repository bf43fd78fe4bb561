"""Conversations of requests that name their parent, in whatever order they were read."""

from array import array
from dataclasses import replace

import numpy as np

from kvtune.traces.columns import ABSENT, Flags, KeyNumbers, Keys, extend
from kvtune.traces.numbering import connected_components, renumbered, turns_of
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.traces.tree import Int64s


class ParentLinks:
    """Hears of every request that the builder gets, in the same order."""

    def __init__(self) -> None:
        self._numbers = KeyNumbers()
        self._arrival_ns, self._keys, self._parents = array("q"), array("q"), array("q")

    def add(self, arrival_ns: Int64s, keys: Keys, parents: Keys, is_linked: Flags) -> None:
        extend(self._arrival_ns, arrival_ns)
        extend(self._keys, self._numbers.number(keys))
        extend(self._parents, np.where(is_linked, self._numbers.number(parents), ABSENT))

    def label(self, trace: Trace) -> Trace:
        keys, parents = np.asarray(self._keys), np.asarray(self._parents)
        if (keys == ABSENT).all():
            return trace
        is_link = (keys != ABSENT) & (parents != ABSENT)
        roots = connected_components(len(self._numbers), keys[is_link], parents[is_link])
        in_order = keys[np.argsort(self._arrival_ns, kind="stable")]
        conversation, _ = renumbered(np.append(roots, UNKNOWN).astype(np.int32)[in_order])
        return replace(trace, conversation=conversation, turn=turns_of(conversation))
