"""The prompts that a cache has seen lately, as a radix tree of chained block hashes."""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

NOBODY = -1


@dataclass(slots=True, eq=False)
class Run:
    """Blocks that all requests so far have used together. If any is held, so are all above."""

    hashes: list[bytes]
    depth: int
    parent: "Run | None"
    last_user: int = NOBODY
    held_blocks: int = 0  # leading ones that may be cached; the rest are not
    held_children: int = 0

    @property
    def is_leaf(self) -> bool:
        return self.held_blocks > 0 and not self.held_children

    def set_held(self, blocks: int) -> None:
        if self.parent:
            self.parent.held_children += (blocks > 0) - (self.held_blocks > 0)
        self.held_blocks = blocks


class HashTree:
    """A hash names its whole prefix, so a path costs a step a run and not a block."""

    def __init__(self) -> None:
        self._by_first_hash: dict[bytes, Run] = {}
        self._by_use: OrderedDict[Run, None] = OrderedDict()  # children before their parents

    def __len__(self) -> int:
        return len(self._by_first_hash)

    def path(self, hashes: Sequence[bytes]) -> tuple[list[Run], list[Run]]:
        """Split and add runs to make up exactly `hashes`. Return them, and the ends cut off."""
        path: list[Run] = []
        cut_off: list[Run] = []
        depth, parent = 0, None
        while depth < len(hashes):
            run = self._by_first_hash.get(hashes[depth])
            if run is None:
                run = self._add(Run(list(hashes[depth:]), depth, parent))
            run.parent = parent  # it may have been forgotten and added again
            if (common := _common_blocks(run, hashes)) < len(run.hashes):
                cut_off.append(run)
                run = self._split(run, common)
            path.append(run)
            depth, parent = depth + common, run
        return path, cut_off

    def note_use(self, run: Run) -> None:
        self._by_use[run] = None
        self._by_use.move_to_end(run)

    def forget_before(self, request: int, most_runs: int) -> None:
        """Runs that are still held stay until `discard_if_forgotten`."""
        for _ in range(min(most_runs, len(self._by_use))):
            run = next(iter(self._by_use))
            if run.last_user >= request:
                return
            del self._by_use[run]
            self.discard_if_forgotten(run)

    def discard_if_forgotten(self, run: Run) -> None:
        is_forgotten = not run.held_blocks and run not in self._by_use
        if is_forgotten and self._by_first_hash.get(run.hashes[0]) is run:
            del self._by_first_hash[run.hashes[0]]

    def _add(self, run: Run) -> Run:
        self._by_first_hash[run.hashes[0]] = run
        return run

    def _split(self, run: Run, blocks: int) -> Run:
        """Return the new upper part. `run` stays the lower, to which its children point."""
        held_blocks = run.held_blocks
        upper = Run(run.hashes[:blocks], run.depth, run.parent, run.last_user)
        upper.held_blocks = min(held_blocks, blocks)
        del run.hashes[:blocks]
        run.depth, run.parent, run.held_blocks = run.depth + blocks, upper, 0
        run.set_held(max(held_blocks - blocks, 0))
        self.discard_if_forgotten(self._add(run))
        self.note_use(upper)
        return self._add(upper)


def _common_blocks(run: Run, hashes: Sequence[bytes]) -> int:
    own, depth = run.hashes, run.depth
    blocks = min(len(own), len(hashes) - depth)
    if own[blocks - 1] == hashes[depth + blocks - 1]:
        return blocks
    return bisect_left(range(blocks), True, key=lambda i: own[i] != hashes[depth + i])
