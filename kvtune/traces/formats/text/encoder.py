"""Text as token ids, without tokenizing a shared history again for every turn."""

import json
import re
from collections import OrderedDict
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from kvtune.traces.formats.text.calls import Tokens

CACHE_BYTES = 256 * 2**20

_ENTRY_BYTES = 256  # a dictionary entry and an array's header
_PIECE_CHARACTERS = 4096
_CONTEXT_CHARACTERS = 64
_WORD_END = re.compile(r"[a-z](?= [a-z])")
_SYMBOL = re.compile(r"[^\w\s]")


class Encoder:
    """Cuts text where no token can span the cut, and keeps the ids of recent pieces."""

    def __init__(self, spec: dict[str, Any], markup: str, cache_bytes: int = CACHE_BYTES) -> None:
        """`markup` holds the special tokens that prompts are likely to have."""
        tokenizer: Any = Tokenizer.from_str(
            json.dumps(spec | {"truncation": None, "padding": None})
        )
        # Before version 1 of the library, a tokenizer needed no compiling.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        separators = _separators(spec.get("added_tokens") or [], markup)
        self._separator = re.compile("|".join(map(re.escape, separators)) or "(?!)")
        self._pieces: OrderedDict[str, Tokens] = OrderedDict()
        self._free_bytes = cache_bytes
        self._is_seam = lru_cache(maxsize=2**16)(self._tokenizes_apart)
        self._opening, self._closing = self._frame()
        self.tokenized_characters = 0

    def encode(self, text: str, framed: bool = False) -> Tokens:
        """`framed` adds the tokens that go around a bare prompt, such as a start of text."""
        pieces = [self._cached(text[start:end]) for start, end in pairwise(self._cuts(text))]
        return np.concatenate([self._opening, *pieces, self._closing] if framed else pieces)

    def count(self, text: str) -> int:
        return len(self._ids(text))

    def _cuts(self, text: str) -> Iterator[int]:
        # A piece starts with its separator, so the text after that isn't taken for a beginning.
        separators = (found.start() for found in self._separator.finditer(text, 1))
        yield 0
        for start, end in pairwise((0, *separators, len(text))):
            if end - start > _PIECE_CHARACTERS:
                yield from self._word_cuts(text, start, end)
            yield end

    def _word_cuts(self, text: str, start: int, end: int) -> Iterator[int]:
        while found := _WORD_END.search(text, start + _PIECE_CHARACTERS, end - _CONTEXT_CHARACTERS):
            start = found.end()
            before = text[start - _CONTEXT_CHARACTERS : start]
            if self._is_seam(before, text[start : start + _CONTEXT_CHARACTERS]):
                yield start

    def _tokenizes_apart(self, before: str, after: str) -> bool:
        return self._ids(before + after) == self._ids(before) + self._ids(after)

    def _cached(self, piece: str) -> Tokens:
        tokens = self._pieces.get(piece)
        if tokens is not None:
            self._pieces.move_to_end(piece)
            return tokens
        self.tokenized_characters += len(piece)
        tokens = self._pieces[piece] = np.array(self._ids(piece), np.uint32)
        self._free_bytes -= _size_bytes(piece, tokens)
        while self._free_bytes < 0 and self._pieces:
            self._free_bytes += _size_bytes(*self._pieces.popitem(last=False))
        return tokens

    def _ids(self, text: str, framed: bool = False) -> list[int]:
        ids: list[int] = self._tokenizer.encode(text, add_special_tokens=framed).ids
        return ids

    def _frame(self) -> tuple[Tokens, Tokens]:
        bare, framed = self._ids("a"), self._ids("a", framed=True)
        at = framed.index(bare[0]) if bare else len(framed)
        return np.array(framed[:at], np.uint32), np.array(framed[at + len(bare) :], np.uint32)


def _size_bytes(piece: str, tokens: Tokens) -> int:
    return 2 * len(piece) + tokens.nbytes + _ENTRY_BYTES  # a character takes 1 to 4 bytes


def _separators(added_tokens: list[dict[str, Any]], markup: str) -> list[str]:
    """Return the added tokens that a tokenizer always cuts in front of, whatever precedes them."""
    contents = [token["content"] for token in added_tokens]
    look_back = ("lstrip", "single_word", "normalized")
    unsure = [token["content"] for token in added_tokens if any(map(token.get, look_back))]
    tails = {content[at:] for content in contents for at in range(1, len(content))}
    return [
        content
        for content in contents
        if content in markup
        and _SYMBOL.match(content)
        and not any(other.startswith(content) or content.startswith(other) for other in unsure)
        and not any(tail.startswith(content) or content.startswith(tail) for tail in tails)
    ]
