"""Numbers that follow the order of arrival, so that they don't depend on a file's order or ids."""

import numpy as np

from kvtune.traces.trace import UNKNOWN
from kvtune.traces.tree import Int32s


def renumbered(codes: Int32s) -> tuple[Int32s, list[int]]:
    """Number the codes from 0 by first appearance, and list the old code of each."""
    distinct, first_seen = np.unique(codes[codes != UNKNOWN], return_index=True)
    old_codes = distinct[np.argsort(first_seen)]
    new_code = np.full(distinct.max(initial=0) + 2, UNKNOWN, np.int32)  # the spare keeps UNKNOWN
    new_code[old_codes] = np.arange(len(old_codes))
    return new_code[codes], old_codes.tolist()


def turns_of(conversation: Int32s) -> Int32s:
    order = np.argsort(conversation, kind="stable")
    grouped = conversation[order]
    turn = np.empty_like(conversation)
    turn[order] = np.arange(len(grouped)) - np.searchsorted(grouped, grouped)
    turn[conversation == UNKNOWN] = UNKNOWN
    return turn
