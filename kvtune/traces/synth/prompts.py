"""Prompts described by where they part from each other, token by token, and their blocks."""

from typing import NamedTuple

import numpy as np

from kvtune.traces.tree import NO_CHAIN, Chains, Int32s, Int64s, Tree, build_tree


class Prompt(NamedTuple):
    """The first `tokens` tokens along a chain."""

    chain: int
    tokens: int

    def extended(self, tokens: int) -> "Prompt":
        return Prompt(self.chain, self.tokens + tokens)


EMPTY = Prompt(NO_CHAIN, 0)


class PromptTree:
    """Chains that fork at any token. Block size only matters once they become a `Tree`."""

    def __init__(self) -> None:
        self._parent: list[int] = []
        self._fork_tokens: list[int] = []

    def fork(self, prefix: Prompt, tokens: int) -> Prompt:
        """Return `prefix` followed by tokens that differ from all that followed it before."""
        self._parent.append(prefix.chain)
        self._fork_tokens.append(prefix.tokens)
        return Prompt(len(self._parent) - 1, prefix.tokens + tokens)

    def root_of(self, chain: int) -> tuple[int, int]:
        """The chain at the top of this one, and the tokens after which the path leaves that."""
        tokens = 0
        while self._parent[chain] != NO_CHAIN:
            chain, tokens = self._parent[chain], self._fork_tokens[chain]
        return chain, tokens

    def copied(self, prompt: Prompt, copies: dict[int, int]) -> Prompt:
        """The same prompt below the copy of one of its ancestors. It adds to `copies`."""
        if prompt.chain not in copies:
            start = Prompt(self._parent[prompt.chain], self._fork_tokens[prompt.chain])
            copies[prompt.chain] = self.fork(self.copied(start, copies), 0).chain
        return Prompt(copies[prompt.chain], prompt.tokens)

    def to_blocks(self, chain: Int64s, tokens: Int64s, block_tokens: int) -> tuple[Tree, Int32s]:
        """Return the tree of the prompts `(chain[i], tokens[i])`, and the last run of each."""
        fork_depth = np.array(self._fork_tokens, np.int64) // block_tokens
        chains = Chains(np.array(self._parent, np.int64), fork_depth)
        blocks = tokens // block_tokens
        parent = _owners(chains, chains.parent, fork_depth)
        chain = _owners(chains, chain, blocks)

        used = _with_ancestors(parent, chain)
        head = _heads(Chains(parent, fork_depth), used, chain, blocks)
        kept = used[head[used] == used]
        renumbered = np.append(np.searchsorted(kept, head), NO_CHAIN)  # NO_CHAIN maps to itself
        joined = Chains(renumbered[parent[kept]], fork_depth[kept])
        return build_tree(joined, renumbered[chain], blocks)


def _owners(chains: Chains, chain: Int64s, blocks: Int64s) -> Int64s:
    """Return the chain that owns the last of `blocks[i]` blocks along `chain[i]`.

    That is an ancestor when a chain's own tokens are too few to complete a block.
    """
    owner = np.where(blocks > 0, chain, NO_CHAIN)
    while (inherited := (owner != NO_CHAIN) & (blocks <= chains.fork_depth[owner])).any():
        owner[inherited] = chains.parent[owner[inherited]]
    return owner


def _with_ancestors(parent: Int64s, chain: Int64s) -> Int64s:
    """Return these chains and all above them, in order."""
    reached = np.zeros(len(parent), np.bool_)
    while len(chain := chain[chain != NO_CHAIN]):
        reached[chain] = True
        chain = np.unique(parent[chain])
    return np.flatnonzero(reached)


def _heads(chains: Chains, used: Int64s, chain: Int64s, blocks: Int64s) -> Int64s:
    """Join each used chain to one that forks at its very end; return the top of each joined path.

    `build_tree` ends a run at every fork, and a fork at a chain's end may be no branch at all,
    as under a system prompt that only one conversation uses.
    """
    forks = used[chains.parent[used] != NO_CHAIN]
    end_depth = np.zeros(len(chains.parent) + 1, np.int64)  # the spare entry absorbs NO_CHAIN
    np.maximum.at(end_depth, chain, blocks)
    np.maximum.at(end_depth, chains.parent[forks], chains.fork_depth[forks])
    at_end = forks[chains.fork_depth[forks] == end_depth[chains.parent[forks]]]
    continued, first = np.unique(chains.parent[at_end], return_index=True)

    head = np.arange(len(chains.parent))
    head[at_end[first]] = continued
    while (head[head] != head).any():
        head = head[head]
    return head
