"""A prefix tree as two numbers per request, which is how it is stored and reshaped."""

from typing import NamedTuple

import numpy as np

from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_CHAIN, Chains, Int32s, Int64s, Tree, build_tree, first_visitors

NO_REQUEST = -1


class Prefixes(NamedTuple):
    blocks: Int64s  # a request's leading blocks that were seen before
    request: Int64s  # the request that first used the deepest of them, or NO_REQUEST


def prefixes_of(trace: Trace) -> Prefixes:
    return prefixes_in(trace.tree, trace.last_run, trace.blocks)


def prefixes_in(tree: Tree, last_run: Int32s, blocks: Int64s) -> Prefixes:
    """The requests may be only some of those that the tree was built from."""
    first_user = first_visitors(tree.parent, last_run)
    run = deepest_seen_runs(tree, last_run, first_user)
    # Every child of a run starts where that ends.
    child_depth = np.zeros(len(tree.parent) + 1, np.int64)
    child_depth[tree.parent] = tree.depth
    seen = np.where(run == last_run, blocks, child_depth[run])
    return Prefixes(seen, np.append(first_user, NO_REQUEST)[run])


def deepest_seen_runs(tree: Tree, last_run: Int32s, first_user: Int64s) -> Int32s:
    """The run after which each request's new blocks begin, or NO_RUN."""
    # A parent comes before its children, so these are where new blocks begin.
    openers, first_new_run = np.unique(first_user, return_index=True)
    is_used, run = openers < len(last_run), last_run.copy()
    run[openers[is_used]] = tree.parent[first_new_run[is_used]]
    return run


def traced_to_first_users(seen: Int64s, earlier: Int64s) -> Prefixes:
    """Make prefixes where `earlier` has a request's `seen` blocks, but may have inherited them."""
    source = np.where(seen > 0, earlier, NO_REQUEST)
    pending = np.flatnonzero(seen)
    while len(pending := pending[seen[source[pending]] >= seen[pending]]):
        source[pending] = source[source[pending]]
    return Prefixes(seen, source)


def with_new_output(prefixes: Prefixes, prompt_blocks: Int64s) -> Prefixes:
    """An answer that was given before is generated again, into blocks of its own."""
    return traced_to_first_users(np.minimum(prefixes.blocks, prompt_blocks), prefixes.request)


def rescaled(prefixes: Prefixes, old_block_tokens: int, new_block_tokens: int) -> Prefixes:
    """A new block was seen before if all of its tokens lie in old blocks that were."""
    seen = prefixes.blocks * old_block_tokens // new_block_tokens
    return traced_to_first_users(seen, prefixes.request)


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


def end_depths(tree: Tree) -> Int64s:
    """The blocks down to the end of each run. A spare entry gives 0 for NO_RUN."""
    return np.append(tree.depth + np.diff(tree.first_block), 0).astype(np.int64)
