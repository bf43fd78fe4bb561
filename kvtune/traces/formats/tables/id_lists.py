"""The block ids in one cell."""

import re
from decimal import Decimal
from typing import Any

import msgspec

from kvtune.traces.formats.tables.notation import refuse_rounded
from kvtune.traces.io.fields import BadRecordError, check_list_length, show
from kvtune.traces.io.integer_lists import parsed_lists
from kvtune.traces.io.rows import Column

_JSON_LIST = msgspec.json.Decoder(list[int | str])
_BRACKETS = {"[": "]", "(": ")", "{": "}"}
_SEPARATORS = str.maketrans(",;|", "   ")
_WHOLE_NUMBERS = re.compile(r"(?:(?:0|[1-9][0-9]{0,19})(?: +|$))*+")
_INTEGER = "(?:0|-?[1-9][0-9]{0,19}+)"
_BRACKETED_LINES = re.compile(rf"(?:\[(?:{_INTEGER}(?:, ?{_INTEGER})*+)?\]\n)++")
_BARE_LINES = re.compile(rf"(?:(?:{_INTEGER}(?:[ ,;|]{_INTEGER})*+)?\n)++")
_AS_COMMAS = bytes.maketrans(b" ;|", b",,,")
_FLOAT = re.compile(r"-?\d{1,60}\.\d{0,60}(?:[eE][+-]?\d{1,3})?|-?\d[eE]\+\d{1,3}", re.ASCII)
_NOT_AN_ID = re.compile(r"[\[\](){}]|\.\.\.|\u2026")
# np.int64(7), array([7, 8], dtype=uint64) and tensor([7, 8]), as Python prints them
_TYPED = re.compile(
    r"\b(?:np\.\w{1,12}|array|tensor)\((\[[^\[\]()]*+\]|[^\[\](),]*+)(?:,[^()]*+)?\)"
)
_MISSING = ("null", "none", "nan")


def id_list(cell: object) -> list[Any]:
    """Read a list, a single id, or text: JSON, or ids between spaces, commas, `;` or `|`."""
    if isinstance(cell, dict):
        raise BadRecordError("block_ids is an object, not a list")
    if isinstance(cell, str):
        cell = _parse(cell.strip())
    ids = [] if cell is None else cell if isinstance(cell, list) else [cell]
    check_list_length("block_ids", len(ids))
    return ids


def with_plain_lists_read(cells: list[str | None]) -> Column:
    """Read a column of plain lists of integers at once. Any other comes back as it is."""
    lines = "\n".join([cell or "" for cell in cells])
    if _BRACKETED_LINES.fullmatch(lines + "\n"):
        text = lines.encode()
    elif _BARE_LINES.fullmatch(lines + "\n"):
        text = b"[%b]" % lines.encode().translate(_AS_COMMAS).replace(b"\n", b"]\n[")
    else:
        return cells
    lists = parsed_lists(text.split(b"\n"))
    return lists if lists is not None and len(lists) == len(cells) else cells


def _parse(text: str) -> list[Any]:
    if "(" in text:
        text = _TYPED.sub(r"\1", text)
    if text.startswith("["):
        try:
            return _JSON_LIST.decode(text)
        except msgspec.MsgspecError:
            pass  # NumPy, Python and PostgreSQL each print lists in their own way
    if text and _BRACKETS.get(text[0]) == text[-1]:
        text = text[1:-1]
    refuse_rounded(text, "a block id")
    text = text.translate(_SEPARATORS).strip()
    words = text.split()
    check_list_length("block_ids", len(words))
    if _WHOLE_NUMBERS.fullmatch(text):
        return list(map(int, words))
    if stray := _NOT_AN_ID.search(text):
        raise BadRecordError(
            f"block_ids holds {show(stray[0])}, so it is not a whole, flat list of plain ids",
            "Export every id of the list, as a number or as text",
        )
    return [_id(word) for word in words]


def _id(word: str) -> str | Decimal | None:
    if word.lower() in _MISSING:
        return None
    return Decimal(word) if _FLOAT.fullmatch(word) else word.strip("\"'")
