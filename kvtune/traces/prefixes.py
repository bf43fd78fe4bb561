"""A prefix tree as two numbers per request, which is how the store keeps it."""

from typing import NamedTuple

import numpy as np

from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_CHAIN, Chains, Int32s, Int64s, Tree, build_tree, first_visitors

NO_REQUEST = -1


class Prefixes(NamedTuple):
    blocks: Int64s  # a request's leading blocks that were seen before
    request: Int64s  # the request that first used the deepest of them, or NO_REQUEST


def prefixes_of(trace: Trace) -> Prefixes:
    tree = trace.tree
    first_user = first_visitors(tree.parent, trace.last_run)
    # Runs are numbered by first use, shallow ones first, so these are where new blocks begin.
    openers, first_new_run = np.unique(first_user, return_index=True)
    blocks, deepest_seen_run = trace.blocks.copy(), trace.last_run.copy()
    blocks[openers] = tree.depth[first_new_run]
    deepest_seen_run[openers] = tree.parent[first_new_run]
    return Prefixes(blocks, np.append(first_user, NO_REQUEST)[deepest_seen_run])


def form_a_tree(prefixes: Prefixes, blocks: Int64s) -> bool:
    """Tell whether each prefix ends in blocks that its earlier request did introduce."""
    seen, source = prefixes
    if ((source < NO_REQUEST) | (source >= np.arange(len(source))) | (seen > blocks)).any():
        return False
    ends_in_source = (seen[source] < seen) & (seen <= blocks[source])
    return bool(np.where(source == NO_REQUEST, seen == 0, ends_in_source).all())


def tree_of(prefixes: Prefixes, blocks: Int64s) -> tuple[Tree, Int32s]:
    """Rebuild the tree and each request's last run, from prefixes that `form_a_tree`."""
    opens_chain = blocks > prefixes.blocks
    own_chain = np.cumsum(opens_chain) - 1
    source_chain = np.append(own_chain, NO_CHAIN)[prefixes.request]
    chains = Chains(source_chain[opens_chain], prefixes.blocks[opens_chain])
    return build_tree(chains, np.where(opens_chain, own_chain, source_chain), blocks)
