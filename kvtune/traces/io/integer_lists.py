"""Lists of integers as one Arrow array, with no Python object for an integer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtune.traces.columns import Flags, Indexes, ranges

ArrowArray = Any

_LARGEST_SIGNED = 2**63 - 1


def as_lists(values: NDArray[Any], ends: Indexes, is_null: Flags | None = None) -> ArrowArray:
    import pyarrow as pa

    mask = pa.array(is_null) if is_null is not None and is_null.any() else None
    return pa.LargeListArray.from_arrays(np.append(0, ends), values, mask=mask)


def parsed_lists(texts: Sequence[Any]) -> ArrowArray | None:
    """Read texts of valid JSON, if all are null or lists of integers that fit one 64-bit type."""
    text = bytearray().join(texts)
    codes, sizes = np.frombuffer(text, np.uint8), np.fromiter(map(len, texts), np.int64, len(texts))
    ends = np.cumsum(sizes)
    starts = ends - sizes
    is_null = codes[starts] == ord("n")
    if not (is_null | (codes[starts] == ord("["))).all():
        return None
    codes[starts] = codes[ends - 1] = codes[ranges(starts[is_null], sizes[is_null])] = ord(" ")
    # Any other value has one of these, or a letter or a bracket, which come after the digits.
    if b'"' in text or b"." in text or codes.max() > ord("9"):
        return None
    bounds = _number_bounds(codes)
    minus_signs = np.flatnonzero(codes == ord("-")) if b"-" in text else bounds[:0]
    values = _unsigned(codes.clip(ord("0"), ord("9"), out=codes), bounds)
    if values is None or (len(minus_signs) and values.max() > _LARGEST_SIGNED):
        return None
    if len(minus_signs):
        values = values.astype(np.int64)
        values[np.searchsorted(bounds[1:], minus_signs, side="right")] *= -1
    return as_lists(values, np.searchsorted(bounds[1:], ends), is_null)


def _number_bounds(codes: NDArray[np.uint8]) -> Indexes:
    """Return 0 and the end of each stretch of digits."""
    is_digit, is_bound = codes >= ord("0"), np.empty(len(codes), np.bool_)
    is_bound[0] = True
    np.greater(is_digit[:-1], is_digit[1:], out=is_bound[1:])
    return np.flatnonzero(is_bound)


def _unsigned(digits: NDArray[np.uint8], bounds: Indexes) -> NDArray[Any] | None:
    """Read numbers that lie end to end, with zeros in place of what parted them."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(digits)]
    numbers = pa.Array.from_buffers(pa.large_string(), len(bounds) - 1, buffers)
    try:  # Arrow's own pool would keep memory that numpy can't use
        return np.asarray(numbers.cast(pa.uint64(), memory_pool=pa.system_memory_pool()))
    except pa.ArrowInvalid:
        return None
