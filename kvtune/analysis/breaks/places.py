"""Where two prompts part, in words and in their own text."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.breaks.passages import common_bytes, first_difference
from kvtune.traces.texts import DOCUMENT, NO_TEXT, TOOL, Texts
from kvtune.traces.trace import Content

_SHOWN_BYTES = 40
_LONGEST_NAME = 64


class Place(NamedTuple):
    words: str
    texts: list[str]  # around it, in the earlier prompt and in the later one


def place_of(content: Content, request: int, earlier: int) -> Place | None:
    texts, prompts = content.texts, content.prompt[[request, earlier]].tolist()
    if NO_TEXT in prompts:
        return None
    own, other = (texts.prompts[prompt] for prompt in prompts)
    if (index := first_difference(own, other)) == min(len(own), len(other)):
        roles = [texts.pieces[each].role for each in own[index : index + 1]]
        if roles == ["assistant"]:
            return Place(_name(texts, own, index), [])
        return Place("what the chat template writes", [])
    piece = texts.pieces[own[index]]
    if piece.role == DOCUMENT:
        return Place(f"segment {index + 1}", [])
    versions = [texts.text_of(other[index]), texts.text_of(own[index])]
    common = common_bytes(*versions)
    around = slice(max(common - _SHOWN_BYTES, 0), common + _SHOWN_BYTES)
    shown = [version[around].decode(errors="ignore") for version in versions]
    name, token = _name(texts, own, index), 0
    if piece.role != TOOL:
        token = texts.count_tokens(versions[1][:common].decode(errors="ignore"))
    return Place(f"token {token:,} of {name}" if token else name, shown)


def shortened(name: str) -> str:
    """For a sentence, which must leave room on the screen."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 3]}...{name[-half:]}"


def _name(texts: Texts, own: NDArray[np.int32], index: int) -> str:
    pieces = texts.pieces
    role, name = pieces[own[index]].role, shortened(pieces[own[index]].name)
    if role == TOOL:
        return f"tool {index + 1} ({name})" if name else f"tool {index + 1}"
    number = 1 + sum(pieces[each].role != TOOL for each in own[:index])
    if number == 1 and role in ("system", "prompt"):
        return "the system message" if role == "system" else "the prompt"
    return f"message {number} ({role})"
