"""Raw block ids of any kind as eight bytes each, and their agreement with a prompt's length."""

import re
import struct
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtune.traces.io.fields import BadRecordError, show

ID_BYTES = 8

_ID_MASK = 2**64 - 1
_NEGATIVE_SCRAMBLE = 0x1E3779B97F4A7C15  # keeps the top bit, and parts -1 from 2^64 - 1
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_INTEGER_LINES = re.compile(r"\n(?:(?:0|-?+[1-9][0-9]{0,99}+)\n)++")
_NUMERIC_LINE = re.compile(r"\n([-0-9\t\x0b-\r\x1c- ]*+)(?=\n)")  # or a blank one
_LARGEST_EXACT_FLOAT = 2**53
_USUAL_BLOCK_TOKENS = tuple(2**power for power in range(14))


class IdPacker:
    """Packs ids without remembering them, so that memory follows distinct blocks.

    Integers that are all signed or all unsigned 64-bit stay distinct. Any other id becomes its
    64-bit SipHash, which is keyed anew in each process: packed ids must never be saved. Two ids
    are confused only if their codes agree and they follow the same prefix.
    """

    def __init__(self) -> None:
        self._invented = count()

    def pack(self, ids: list[Any]) -> bytes:
        packed = _pack_texts(ids) if ids and isinstance(ids[0], str) else _pack_integers(ids)
        if packed is None:
            return struct.Struct(f"{len(ids)}N").pack(*map(_code, ids))
        return packed

    def invent(self) -> bytes:
        """Return one packed id for content that the file doesn't name."""
        return struct.pack("n", hash(b"\xff%d" % next(self._invented)))  # no text has this byte


def packed_integers(ids: NDArray[np.integer[Any]]) -> NDArray[np.uint64]:
    if ids.dtype.kind == "u":
        return ids.astype(np.uint64, copy=False)
    signed = ids.astype(np.int64, copy=False)
    return (signed ^ ((signed >> 63) & _NEGATIVE_SCRAMBLE)).view(np.uint64)


def ids_fit(ids: Any, input_tokens: Any, block_tokens: int) -> Any:
    """Answer for one prompt, or for arrays of them."""
    return (ids == input_tokens // block_tokens) | (ids == -(-input_tokens // block_tokens))


def check_id_count(ids: int, input_tokens: int, block_tokens: int, fixed_by_file: bool) -> None:
    """Require one id per full block, with or without one for a partial last block."""
    if ids_fit(ids, input_tokens, block_tokens):
        return
    full, started = input_tokens // block_tokens, -(-input_tokens // block_tokens)
    expected = f"{full:,}" if full == started else f"{full:,} or {started:,}"
    cause = (
        f"the prompt has {input_tokens:,} tokens and {ids:,} block ids, "
        f"but blocks of {block_tokens:,} tokens make {expected}"
    )
    if not 0 < ids <= input_tokens:
        raise BadRecordError(cause)
    fitting = [size for size in _USUAL_BLOCK_TOKENS if -(-input_tokens // size) == ids]
    fitting += [size for size in _USUAL_BLOCK_TOKENS if input_tokens // size == ids]
    likely = fitting[0] if fitting else round(input_tokens / ids)
    remedy = f"Make it {likely} in the file" if fixed_by_file else f"Pass --block-size {likely}"
    raise BadRecordError(f"{cause}; the likely block size is {likely}", f"{remedy} if that is so")


def _pack_integers(ids: list[Any]) -> bytes | None:
    # size_t converts wide ids twice as fast as "Q", and a bound pack saves a copy of the list.
    for kind in "Nn":
        try:
            packed = struct.Struct(f"{len(ids)}{kind}").pack(*ids)
        except (struct.error, OverflowError):
            continue
        zeros_and_ones = (np.frombuffer(packed, np.uint64) < 2).nonzero()[0]  # or false and true
        if any(isinstance(ids[at], bool) for at in zeros_and_ones.tolist()):
            return None
        return packed if kind == "N" else packed_integers(np.frombuffer(packed, np.int64)).tobytes()
    return None


def _pack_texts(ids: list[Any]) -> bytes | None:
    """Do what `_code` does, but with no Python call per id."""
    try:
        lines = "\n".join(["", *ids, ""])
    except TypeError:
        return None
    if not lines.isascii() or lines.count("\n") != len(ids) + 1:
        return None
    if _INTEGER_LINES.fullmatch(lines):
        return _pack_integers(list(map(int, ids)))
    codes = np.fromiter(map(hash, ids), np.int64, len(ids)).view(np.uint64)
    at = counted_to = 0
    for found in _NUMERIC_LINE.finditer(lines):  # a hex id can be all digits
        at += lines.count("\n", counted_to, found.start())
        counted_to = found.start()
        codes[at] = _code(found[1])
    return codes.tobytes()


def _code(raw: object) -> int:
    value = raw if type(raw) is int else _exact(raw)
    if isinstance(value, str):
        if not value.strip():
            raise BadRecordError("a block id is empty")
        if not (value.isascii() and _INTEGER.fullmatch(value.strip())):
            return hash(value.encode(errors="surrogatepass")) & _ID_MASK  # as the text, if ASCII
        value = int(value.strip())
    if 0 <= value <= _ID_MASK:
        return value
    if -(2**63) <= value < 0:
        return (value & _ID_MASK) ^ _NEGATIVE_SCRAMBLE
    return hash(b"\xfe%x" % value) & _ID_MASK


def _exact(raw: object) -> int | str:
    if isinstance(raw, int | str) and not isinstance(raw, bool):
        return raw
    if isinstance(raw, Decimal) and raw.is_finite():
        if not -_LARGEST_EXACT_FLOAT < raw < _LARGEST_EXACT_FLOAT:
            raise BadRecordError(
                f"the block id {show(raw)} was saved as a float and may have lost digits",
                "Export the ids as integers or as text",
            )
        if raw == int(raw):
            return int(raw)
    raise BadRecordError(f"a block id is {show(raw)}, not an integer or text")
