"""The table in which each way of finding broken prefixes enters them."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kvtune.native.structs import Table, new_table
from kvtune.records.choices import BreakKind
from kvtune.records.explanation import Confidence
from kvtune.traces.tree import Int64s

KINDS, CONFIDENCES = list(BreakKind), list(Confidence)
UNDECIDED = -1


def new_breaks(requests: int) -> Table:
    """A row for each request."""
    breaks = new_table(
        requests,
        is_broken=np.bool_,
        earlier=np.int64,  # the request that it could have shared more with
        fork_run=np.int64,  # the last that the two share
        variant=np.int64,  # what it has after that: a run, or a piece of text
        varies_in_dialogue=np.int8,  # which is another fault than a value in the system prompt
        lost_tokens=np.int64,
        kind=np.int8,
        confidence=np.int8,
    )
    breaks.kind = UNDECIDED
    return breaks


def grouped(rows: Int64s, *keys: NDArray[np.integer], least: int = 1) -> Iterator[Int64s]:
    """The `rows` that agree in all keys, each group in its order. Keys are as long as `rows`."""
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.any([np.diff(key[order], prepend=-9) for key in keys], axis=0))
    ends = np.append(starts[1:], len(rows))[: len(starts)]
    for index in np.flatnonzero(ends - starts >= least).tolist():
        yield rows[order[starts[index] : ends[index]]]
