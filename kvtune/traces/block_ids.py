"""Raw block ids of any kind as eight bytes each, and their agreement with a prompt's length."""

import re
import struct
from decimal import Decimal
from typing import Any

import numpy as np

from kvtune.traces.fields import BadRecordError, show

ID_BYTES = 8

_FIRST_ALIAS = 2**64 - 2**40
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_LARGEST_EXACT_FLOAT = 2**53
_USUAL_BLOCK_TOKENS = tuple(2**power for power in range(14))


class IdPacker:
    """Packs ids so that two are equal only if they were equal in the file.

    An unsigned 64-bit id stands for itself. Any other gets an alias from the top of that range,
    and so does an id that happens to lie there.
    """

    def __init__(self) -> None:
        self._codes = _Codes()

    def pack(self, ids: list[Any]) -> bytes:
        # size_t converts wide ids twice as fast as "Q", and a bound pack saves a copy of the list.
        pack = struct.Struct(f"{len(ids)}N").pack
        try:
            packed = pack(*ids)
        except (struct.error, OverflowError):
            pass
        else:
            if _stand_for_themselves(ids, packed):
                return packed
        if not set(map(type, ids)) <= {int, str}:
            ids = [_exact(raw) for raw in ids]
        return pack(*map(self._codes.__getitem__, ids))


def check_id_count(ids: int, input_tokens: int, block_tokens: int, fixed_by_file: bool) -> None:
    """Require one id per full block, with or without one for a partial last block."""
    full, started = input_tokens // block_tokens, -(-input_tokens // block_tokens)
    if ids in (full, started):
        return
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
    remedy = f"Set block_size to {likely}" if fixed_by_file else f"Pass --block-size {likely}"
    raise BadRecordError(f"{cause}; the likely block size is {likely}", f"{remedy} if that is so")


class _Codes(dict[int | str, int]):
    def __missing__(self, raw: int | str) -> int:
        if isinstance(raw, int) and 0 <= raw < _FIRST_ALIAS:
            return raw
        if isinstance(raw, str) and not raw.strip():
            raise BadRecordError("a block id is empty")
        if isinstance(raw, str) and _INTEGER.fullmatch(raw.strip()):
            code = self[int(raw)]
        else:
            code = _FIRST_ALIAS + len(self)
        self[raw] = code
        return code


def _stand_for_themselves(ids: list[Any], packed: bytes) -> bool:
    # struct packs true and false as 1 and 0. Subtracting 2 wraps those up beside the aliases.
    doubtful = (np.frombuffer(packed, np.uint64) - 2 >= _FIRST_ALIAS - 2).nonzero()[0]
    return all(type(ids[at]) is int and ids[at] < _FIRST_ALIAS for at in doubtful.tolist())


def _exact(raw: object) -> int | str:
    if isinstance(raw, int | str) and not isinstance(raw, bool):
        return raw
    if isinstance(raw, Decimal):
        if not -_LARGEST_EXACT_FLOAT < raw < _LARGEST_EXACT_FLOAT:
            raise BadRecordError(
                f"the block id {show(raw)} was saved as a float and may have lost digits",
                "Export the ids as integers or as text",
            )
        if raw == int(raw):
            return int(raw)
    raise BadRecordError(f"a block id is {show(raw)}, not an integer or text")
