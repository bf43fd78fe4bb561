"""The path-compressed prefix tree that holds every prompt of a trace."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.errors import InputError

NO_RUN = -1
NO_CHAIN = -1
MAX_BLOCKS = 2**31 - 2**16

Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Floats = NDArray[np.float64]


class Tree(NamedTuple):
    """Runs: stretches of blocks inside which no prompt branches or ends.

    Runs and blocks are numbered in order of first use, shallow ones first. A block therefore
    keeps its number when the trace is cut short, and a parent comes before its children.
    """

    parent: Int32s
    depth: Int32s  # blocks above the run
    first_block: Int32s  # run r holds the blocks [first_block[r], first_block[r + 1])
    path_runs: Int32s  # from the root down to the run, itself included


class Chains(NamedTuple):
    """Any cover of a prefix tree by downward paths: the form in which a tree is cheap to grow.

    Chain c shares its first `fork_depth[c]` blocks with chain `parent[c]` and has its own from
    there on. A parent comes before its children and forks above them. A root has parent
    NO_CHAIN and forks at 0.
    """

    parent: Int64s
    fork_depth: Int64s


def build_tree(chains: Chains, chain: Int64s, blocks: Int64s) -> tuple[Tree, Int32s]:
    """Return the tree of some requests, and each request's last run.

    Request i, in arrival order, is the first `blocks[i]` blocks along `chain[i]`, and ends below
    that chain's fork. A request without blocks has NO_CHAIN and gets NO_RUN. Every chain must
    lead to a request.
    """
    forks = chains.parent != NO_CHAIN
    has_blocks = chain != NO_CHAIN
    fork_points = _point(chains.parent[forks], chains.fork_depth[forks])
    end_points = _point(chain[has_blocks], blocks[has_blocks])
    run_ends, run_at = np.unique(np.concatenate([fork_points, end_points]), return_inverse=True)
    run_chain, end_depth = np.divmod(run_ends, _POINT_STRIDE)

    opens_chain = np.diff(run_chain, prepend=NO_CHAIN) != 0
    fork_run, last_run = np.full(len(forks), NO_RUN), np.full(len(chain), NO_RUN)
    fork_run[forks], last_run[has_blocks] = np.split(run_at, [len(fork_points)])
    parent = np.where(opens_chain, fork_run[run_chain], np.arange(len(run_ends)) - 1)
    depth = np.where(opens_chain, chains.fork_depth[run_chain], np.roll(end_depth, 1))

    order = np.lexsort((depth, first_visitors(parent, last_run)))
    renumbered = np.full(len(order) + 1, NO_RUN, np.int32)  # the spare entry maps NO_RUN to itself
    renumbered[order] = np.arange(len(order))
    first_block = np.concatenate([[0], np.cumsum((end_depth - depth)[order])])
    if first_block[-1] > MAX_BLOCKS:
        raise InputError(
            f"the trace has {first_block[-1]:,} distinct blocks, above the limit of "
            f"{MAX_BLOCKS:,}. Use a shorter part of it."
        )
    parents = renumbered[parent[order]]
    tree = Tree(
        parents, depth[order].astype(np.int32), first_block.astype(np.int32), _path_runs(parents)
    )
    return tree, renumbered[last_run]


def first_visitors(parent: Int32s | Int64s, last_run: Int32s | Int64s) -> Int64s:
    """Return the first request that passes through each run."""
    first = np.full(len(parent) + 1, len(last_run))  # the spare entry absorbs NO_RUN
    np.minimum.at(first, last_run, np.arange(len(last_run)))
    ancestor = np.append(parent, NO_RUN)
    runs = np.flatnonzero(ancestor != NO_RUN)
    while len(runs):  # by pointer jumping: each round doubles the levels that a run has heard from
        above = ancestor[runs]
        np.minimum.at(first, above, first[runs])
        ancestor[runs] = above = ancestor[above]
        runs = runs[above != NO_RUN]
    return first[:-1]


def _path_runs(parent: Int32s) -> Int32s:
    """Count by pointer jumping: each round doubles the ancestors that a run has seen."""
    runs = np.append(np.ones_like(parent), np.int32(0))  # the spare entry is NO_RUN's
    ancestor = np.append(parent, NO_RUN)
    while (ancestor != NO_RUN).any():
        runs, ancestor = runs + runs[ancestor], ancestor[ancestor]
    return runs[:-1]


_POINT_STRIDE = 2**32


def _point(chain: Int64s, depth: Int64s) -> Int64s:
    """Pack a place in the tree into one integer that sorts by chain, then by depth."""
    return chain * _POINT_STRIDE + depth
