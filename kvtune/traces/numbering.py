"""Group and number requests by order of arrival, whatever a file's order or ids."""

import numpy as np

from kvtune.traces.trace import UNKNOWN
from kvtune.traces.tree import Int32s, Int64s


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


def connected_components(nodes: int, left: Int64s, right: Int64s) -> Int64s:
    """Return the lowest node that each is joined to, by hooking roots and pointer jumping."""
    roots = np.arange(nodes)
    while (roots[left] != roots[right]).any():
        ends = roots[left], roots[right]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots
