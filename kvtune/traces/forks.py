"""A hash table of the places where prompts part, which takes a whole batch of keys at once."""

from array import array

import numpy as np

from kvtune.traces.columns import Ids, Indexes, extend

_FREE = -1
_SLOTS_PER_FORK = 3  # at least, which keeps probes short
_REHASHED_AT_ONCE = 2**16
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)


class Forks:
    """Numbers each distinct pair of a place in the tree and the id that follows it, from 0."""

    def __init__(self) -> None:
        self._places, self._ids = array("q"), array("Q")
        self._slots = np.empty(0, np.int32)

    def number(self, places: Indexes, ids: Ids) -> tuple[Indexes, Indexes]:
        """Return each pair's number, and the first row of each pair that is new."""
        known = len(self._places)
        self._reserve(known + len(places))
        # Every row competes as if it were new, and those that win a slot stay.
        extend(self._places, places)
        extend(self._ids, ids)
        entries = np.arange(known, known + len(places))
        slots = self._probe(entries)
        new_rows = np.flatnonzero(self._slots[slots] == entries)
        self._slots[slots[new_rows]] = np.arange(known, known + len(new_rows))
        del self._places[known:], self._ids[known:]
        extend(self._places, places[new_rows])
        extend(self._ids, ids[new_rows])
        return self._slots[slots].astype(np.int64), new_rows

    def _reserve(self, forks: int) -> None:
        if forks * _SLOTS_PER_FORK > len(self._slots):
            self._slots = np.full(2 << (forks * _SLOTS_PER_FORK).bit_length(), _FREE, np.int32)
            for start in range(0, len(self._places), _REHASHED_AT_ONCE):
                self._probe(np.arange(start, min(start + _REHASHED_AT_ONCE, len(self._places))))

    def _probe(self, entries: Indexes) -> Indexes:
        """Return the slot of each entry's pair, by linear probing. A free slot is taken."""
        places, ids = np.asarray(self._places), np.asarray(self._ids)
        mixed = (places[entries].view(np.uint64) * _SCRAMBLE + ids[entries]) * _SCRAMBLE
        mixed = (mixed ^ (mixed >> _HALF)) * _SCRAMBLE
        last_slot = len(self._slots) - 1
        slots: Indexes = (mixed >> _HALF).view(np.int64) & last_slot
        pending = np.arange(len(entries))[::-1]  # the last write stays, so the first row wins
        while len(pending):
            entry, slot = entries[pending], slots[pending]
            is_free = self._slots[slot] == _FREE
            self._slots[slot[is_free]] = entry[is_free]
            holder = self._slots[slot]
            pending = pending[(places[holder] != places[entry]) | (ids[holder] != ids[entry])]
            slots[pending] = (slots[pending] + 1) & last_slot
        return slots
