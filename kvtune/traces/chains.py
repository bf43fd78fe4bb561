"""Grow a prefix tree one prompt at a time, keeping each distinct block's id once."""

from array import array

import numpy as np

from kvtune.traces.io.block_ids import ID_BYTES
from kvtune.traces.tree import NO_CHAIN, Chains


class ChainTable:
    """The shape of the tree: all that remains once the raw ids are dropped."""

    def __init__(self) -> None:
        self._parent = array("q")
        self._fork_depth = array("q")

    def add(self, parent: int, fork_depth: int) -> int:
        self._parent.append(parent)
        self._fork_depth.append(fork_depth)
        return len(self._parent) - 1

    def chains(self) -> Chains:
        return Chains(np.array(self._parent, np.int64), np.array(self._fork_depth, np.int64))


class IdSpace:
    """The prompts that can share blocks. Dropping it frees their raw ids."""

    def __init__(self, table: ChainTable) -> None:
        self._table = table
        self._own_ids: dict[int, bytearray] = {}
        self._forks: dict[tuple[int, int, bytes], int] = {}  # by chain, byte offset and next id

    def insert(self, prompt: bytes) -> int:
        """Add a prompt of packed ids, and return the chain that holds its last block."""
        chain, matched = NO_CHAIN, 0
        view = memoryview(prompt)
        while matched < len(prompt):
            fork = (chain, matched, prompt[matched : matched + ID_BYTES])
            child = self._forks.get(fork)
            if child is None:
                child = self._forks[fork] = self._table.add(chain, matched // ID_BYTES)
                self._own_ids[child] = bytearray(view[matched:])
                return child
            chain, own = child, self._own_ids[child]
            if prompt.startswith(own, matched):
                own += view[matched + len(own) :]  # a tip has no forks, so it can grow in place
                break
            if own.startswith(view[matched:]):
                break
            matched += _first_difference(own, view[matched:]) * ID_BYTES
        return chain


def _first_difference(left: bytearray, right: memoryview) -> int:
    count = min(len(left), len(right)) // ID_BYTES
    differs = np.frombuffer(left, np.uint64, count) != np.frombuffer(right, np.uint64, count)
    return int(differs.argmax())
