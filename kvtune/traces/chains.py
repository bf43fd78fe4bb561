"""Grow a prefix tree a batch of prompts at a time, keeping each distinct block's id once."""

from array import array
from dataclasses import replace

import numpy as np

from kvtune.traces.columns import IdLists, Ids, Indexes, extend, ranges
from kvtune.traces.forks import Forks
from kvtune.traces.tree import NO_CHAIN, Chains

# Down to this depth a batch is matched as a whole. Below it, comparing slices is cheaper.
_SHALLOW_BLOCKS = 64
_ID_BYTES = np.dtype(np.uint64).itemsize


class ChainTable:
    """The shape of the tree: all that remains once the raw ids are dropped."""

    def __init__(self) -> None:
        self._parent = array("q")
        self._fork_depth = array("q")

    def add(self, parents: Indexes, fork_depths: Indexes) -> Indexes:
        extend(self._parent, parents)
        extend(self._fork_depth, fork_depths)
        return np.arange(len(self._parent) - len(parents), len(self._parent))

    def add_one(self, parent: int, fork_depth: int) -> int:
        self._parent.append(parent)
        self._fork_depth.append(fork_depth)
        return len(self._parent) - 1

    def add_unshared(self, blocks: Indexes) -> Indexes:
        """Give each prompt that has blocks a chain of its own."""
        chain, roots = np.full(len(blocks), NO_CHAIN), np.count_nonzero(blocks)
        chain[blocks > 0] = self.add(np.full(roots, NO_CHAIN), np.zeros(roots, np.int64))
        return chain

    def chains(self) -> Chains:
        return Chains(np.asarray(self._parent), np.asarray(self._fork_depth))


class SeenIds:
    """The raw ids of the prompts that later ones can share blocks with."""

    def __init__(self, table: ChainTable) -> None:
        self._shallow, self._deep = _ShallowIds(table), _DeepIds(table)

    def insert(self, prompts: IdLists, spaces: Indexes) -> Indexes:
        """Add prompts, which share only within a space. Return the chain of each last block."""
        heads = replace(prompts, counts=np.minimum(prompts.counts, _SHALLOW_BLOCKS))
        chain, is_deep = self._shallow.insert(heads, spaces), prompts.counts > _SHALLOW_BLOCKS
        deep, ids = prompts[is_deep], prompts.values
        starts, ends = (
            (deep.starts + _SHALLOW_BLOCKS).tolist(),
            (deep.starts + deep.counts).tolist(),
        )
        tails = (ids[start:end].tobytes() for start, end in zip(starts, ends, strict=True))
        chain[is_deep] = list(map(self._deep.insert, chain[is_deep].tolist(), tails))
        return chain


class _ShallowIds:
    """Chains that lie end to end in one array, and so never grow."""

    def __init__(self, table: ChainTable) -> None:
        self._table = table
        self._forks = Forks()
        self._ids = array("Q")
        self._id_bounds = array("q", [0])  # fork f opens the ids [bounds[f], bounds[f + 1])
        self._chain_of_fork = array("q")

    def insert(self, prompts: IdLists, spaces: Indexes) -> Indexes:
        """In a round, every prompt takes one fork and follows that chain while it agrees."""
        chain = np.full(len(spaces), NO_CHAIN)
        # A new chain is the longest prompt's, so that a conversation's turns need few rounds.
        rows = np.argsort(-prompts.counts, kind="stable")[: np.count_nonzero(prompts.counts > 0)]
        places = -1 - spaces[rows]  # a root, or else where the last matched id is kept
        at, left = prompts.starts[rows], prompts.counts[rows]
        while len(rows):
            forks, new = self._forks.number(places, prompts.values[at])
            depths = at[new] - prompts.starts[rows[new]]
            extend(self._chain_of_fork, self._table.add(chain[rows[new]], depths))
            extend(self._id_bounds, len(self._ids) + np.cumsum(left[new]))
            extend(self._ids, prompts.values[ranges(at[new], left[new])])
            chain[rows] = np.asarray(self._chain_of_fork)[forks]
            follows = left > 1
            follows[new] = False
            rows, forks, at, left = rows[follows], forks[follows], at[follows], left[follows]
            own_at, own_end = (np.asarray(self._id_bounds)[forks + side] for side in (0, 1))
            most = np.minimum(left, own_end - own_at)
            matched = _matching_ids(np.asarray(self._ids), own_at, prompts.values, at, most)
            goes_on = matched < left
            rows, places = rows[goes_on], (own_at + matched - 1)[goes_on]
            at, left = (at + matched)[goes_on], (left - matched)[goes_on]
        return chain


class _DeepIds:
    """Chains that grow at their tips, so that a conversation of any length stays one chain."""

    def __init__(self, table: ChainTable) -> None:
        self._table = table
        self._own_ids: dict[int, bytearray] = {}
        self._forks: dict[tuple[int, int, bytes], int] = {}  # by chain, byte offset and next id

    def insert(self, chain: int, tail: bytes) -> int:
        """Add the ids below a prompt's shallow blocks, the last of which is on `chain`."""
        matched, view = 0, memoryview(tail)
        own = self._own_ids.setdefault(chain, bytearray())  # the first tail prolongs that chain
        while not tail.startswith(own, matched):
            if own.startswith(view[matched:]):
                return chain
            matched += _shared_bytes(own, tail, matched)
            fork = (chain, matched, tail[matched : matched + _ID_BYTES])
            if fork not in self._forks:
                self._forks[fork] = self._table.add_one(
                    chain, _SHALLOW_BLOCKS + matched // _ID_BYTES
                )
                self._own_ids[self._forks[fork]] = bytearray()
            chain = self._forks[fork]
            own = self._own_ids[chain]
        own += view[matched + len(own) :]  # a tip has no forks
        return chain


def _matching_ids(own: Ids, own_at: Indexes, ids: Ids, at: Indexes, most: Indexes) -> Indexes:
    """Count the leading ids on which each pair of stretches agrees."""
    unequal = np.flatnonzero(own[ranges(own_at, most)] != ids[ranges(at, most)])
    ends = np.cumsum(most)
    starts = ends - most
    first_unequal = np.append(unequal, ends[-1:])[np.searchsorted(unequal, starts)]
    matched: Indexes = np.minimum(first_unequal, ends) - starts
    return matched


def _shared_bytes(own: bytearray, tail: bytes, start: int) -> int:
    """Measure the ids before the first that differs, where one does."""
    if not tail.startswith(own[:_ID_BYTES], start):
        return 0
    if tail.startswith(memoryview(own)[:-_ID_BYTES], start):  # as after a padded last block
        return len(own) - _ID_BYTES
    count = min(len(own), len(tail) - start) // _ID_BYTES
    differs = np.frombuffer(own, np.uint64, count) != np.frombuffer(tail, np.uint64, count, start)
    return int(differs.argmax()) * _ID_BYTES
