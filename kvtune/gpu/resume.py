"""A directory of the windows and states that a hybrid model needs to resume from a hit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kvtune.gpu.recording import Moves, Sides
from kvtune.traces.tree import Int64s


class Resume(NamedTuple):
    pages: int
    level: int  # of the tier whose windows and states it uses


class ResumeDirectory:
    """It follows the simulator's moves, but keeps only what was really at hand to be kept."""

    def __init__(self, sides: Sides, blocks: int) -> None:
        self._sides = sides
        self._held = np.zeros((len(sides.held_at_start), len(sides.kinds), blocks), np.bool_)
        for in_tier, at_start in zip(self._held, sides.held_at_start, strict=True):
            for held, pages in zip(in_tier, at_start, strict=True):
                held[pages] = True

    def resume(self, prompt: Int64s, cached_pages: int, tokens: int) -> Resume:
        """The deepest point within the cached pages for which one tier has all that it needs."""
        sides, best = self._sides, Resume(0, 0)
        most_pages = min(cached_pages, max(tokens - 1, 0) // sides.page_tokens)
        ends = np.arange(0, most_pages + 1, sides.unit_pages)
        for level, in_tier in enumerate(self._held):
            is_whole = np.ones(len(ends), np.bool_)
            for kind, held in zip(sides.kinds, in_tier, strict=True):
                gaps = np.concatenate([[0], np.cumsum(~held[prompt])])
                is_whole &= gaps[ends] == gaps[np.maximum(ends - kind.reach_pages, 0)]
            if (deepest := int(ends[is_whole][-1])) > best.pages:
                best = Resume(deepest, level)
        return best

    def first_window_page(self, resume: Resume) -> int:
        """Before this page, a resumed request has no KV of its windowed layers."""
        reaches = (kind.reach_pages for kind in self._sides.kinds if not kind.is_state)
        return max(resume.pages - max(reaches, default=resume.pages), 0)

    def weight(self, resume: Resume) -> float:
        """The size of a point's windows and states, in the pages that capacities count."""
        return sum(min(kind.reach_pages, resume.pages) * kind.weight for kind in self._sides.kinds)

    def apply(self, moves: Sequence[Sequence[Moves]], computed: Int64s) -> None:
        """`moves` are by tier and side. A tier can copy from another, or keep what was computed."""
        for side in range(len(self._sides.kinds)):
            held, own = self._held[:, side], [by_side[side] for by_side in moves]
            real = [
                pages[held[:, pages].any(axis=0) | np.isin(pages, computed)]
                for pages in (move.admitted for move in own)
            ]
            for in_tier, move, admitted in zip(held, own, real, strict=True):
                in_tier[admitted], in_tier[move.dropped] = True, False
