"""Where in a series of requests some kind of them becomes rarer, or more common."""

from typing import NamedTuple

import numpy as np

from kvtune.traces.tree import Floats, Int64s


class Change(NamedTuple):
    place: int  # in the series, of the first request after it
    marked_before: int
    evidence: float  # the log of the likelihood ratio, against no change


def fall_of(marked: Int64s, length: int) -> Change:
    """`marked` are the ascending places of that kind. It takes time only for those."""
    before, places = np.arange(1, len(marked) + 1), marked + 1
    after, rest = len(marked) - before, length - places
    evidence = _fit(before, places) + _fit(after, rest) - _fit(before[-1:], np.array([length]))
    evidence[after * places >= before * rest] = 0
    best = int(evidence.argmax())
    return Change(int(places[best]), best + 1, float(evidence[best]))


def rise_of(marked: Int64s, length: int) -> Change:
    mirrored = fall_of(length - 1 - marked[::-1], length)
    return Change(length - mirrored.place, len(marked) - mirrored.marked_before, mirrored.evidence)


def _fit(marked: Int64s, length: Int64s) -> Floats:
    counts = np.stack([marked, length - marked])
    fit: Floats = (counts * np.log(np.maximum(counts, 1) / np.maximum(length, 1))).sum(axis=0)
    return fit
