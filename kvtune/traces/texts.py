"""The text of a trace's prompts, cut so that equal passages are found wherever they stand."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_TEXT = -1
TOOL, DOCUMENT = "tool definition", "segment"

_WINDOW_BYTES = 8
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
_CUT_BELOW = np.uint64(2**64 // 96)  # a fragment has 96 bytes on average


class Passage(NamedTuple):
    """A message or a tool, as a reader hands it over."""

    role: str  # or TOOL
    name: str  # of a tool
    text: str
    reasoning: str = ""
    tokens: int = 0  # where `text` is only an id that stands for so many


class Piece(NamedTuple):
    """A distinct passage."""

    role: str
    name: str
    fragments: NDArray[np.int32]
    without_reasoning: int  # the piece that it is once that has been dropped


class Texts:
    """Each distinct fragment is kept once. Prompts that can't share a cache share none."""

    def __init__(self) -> None:
        self.fragments: list[bytes] = []
        self.fragment_sizes: list[int] = []  # in bytes, or in tokens for a trace of ids
        self.pieces: list[Piece] = []
        self.prompts: list[NDArray[np.int32]] = []  # their pieces
        self.count_tokens: Callable[[str], int] = len
        self._fragment_of: dict[Hashable, dict[bytes, int]] = {}
        self._piece_of: dict[int, int] = {}

    def add(self, passages: Iterable[Passage], space: Hashable) -> int:
        self.prompts.append(np.array([self._piece(each, space) for each in passages], np.int32))
        return len(self.prompts) - 1

    def text_of(self, piece: int) -> bytes:
        return b"".join(self.fragments[fragment] for fragment in self.pieces[piece].fragments)

    def _piece(self, passage: Passage, space: Hashable) -> int:
        key = hash((space, passage))
        if key not in self._piece_of:
            bare = self._piece(passage._replace(reasoning=""), space) if passage.reasoning else None
            content = (passage.reasoning + passage.text).encode(errors="replace")
            parts = [content] if passage.tokens else _cut(content)
            known = self._fragment_of.setdefault(space, {})
            fragments = [self._fragment(part, known, passage.tokens) for part in parts]
            number = self._piece_of[key] = len(self.pieces)
            without_reasoning = number if bare is None else bare
            self.pieces.append(
                Piece(passage.role, passage.name, np.array(fragments, np.int32), without_reasoning)
            )
        return self._piece_of[key]

    def _fragment(self, content: bytes, known: dict[bytes, int], tokens: int) -> int:
        if (number := known.setdefault(content, len(self.fragments))) == len(self.fragments):
            self.fragments.append(content)
            self.fragment_sizes.append(tokens or len(content))
        return number


def _cut(content: bytes) -> list[bytes]:
    """Cut where the last few bytes say so, so that an edit moves no cut but the nearest."""
    if len(content) <= _WINDOW_BYTES:
        return [content]
    windows = np.ndarray(len(content) - _WINDOW_BYTES, "<u8", content, strides=1)
    ends = (np.flatnonzero(windows * _SCRAMBLE < _CUT_BELOW) + _WINDOW_BYTES).tolist()
    return [content[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
