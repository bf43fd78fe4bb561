"""How a kernel sees a Struct: as the address of its fields, laid out in 64-bit words.

By value, a Struct of hundreds of words would be copied at every call, and the copies would be most
of what there is to compile. The words never change, and LLVM is told so.
"""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.datamodel.models import PrimitiveModel
from numba.extending import NativeValue, lower_getattr_generic, register_model, unbox
from numba.np.arrayobj import populate_array

from kvtune.native.digests import source_digest

_WORD = ir.IntType(64)


class StructType(types.Type):  # type: ignore[misc]
    def __init__(self, cls: Any, field_types: Sequence[Any]) -> None:
        self.instance_class = cls
        self.fields = dict(zip(cls._fields, field_types, strict=True))
        # Its methods are compiled into kernels that may never import them.
        identity = cls.__module__, source_digest(cls.__module__), self.fields
        # A short name: numba puts it in every symbol, and hashes it at every look-up.
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
        super().__init__(f"{cls.__name__}_{digest}")

    @property
    def key(self) -> tuple[type, str]:
        return self.instance_class, self.name


def words_of(value: Any) -> Iterator[int]:
    """Lay out a value as `_load` reads it."""
    if isinstance(value, tuple):
        for field in value:
            yield from words_of(field)
    elif isinstance(value, np.ndarray):
        yield from (value.ctypes.data, *value.shape, *value.strides)
    elif isinstance(value, np.void):
        yield np.frombuffer(value, np.uint8).ctypes.data
    elif isinstance(value, float | np.floating):
        yield int(np.float64(value).view(np.int64))
    else:
        yield int(value)


@cache
def _word_count(kind: Any) -> int:
    if isinstance(kind, StructType):
        return sum(map(_word_count, kind.fields.values()))
    if isinstance(kind, types.BaseTuple):
        return sum(map(_word_count, kind))
    return int(1 + 2 * kind.ndim) if isinstance(kind, types.Array) else 1


def _load(context: Any, builder: Any, kind: Any, words: Any, offset: int) -> Any:
    def word(index: int, llvm_type: Any = _WORD) -> Any:
        address = builder.gep(words, [_WORD(offset + index)], inbounds=True)
        loaded = builder.load(builder.bitcast(address, llvm_type.as_pointer()))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    if isinstance(kind, StructType):
        return builder.gep(words, [_WORD(offset)], inbounds=True)
    if isinstance(kind, types.BaseTuple):
        members = []
        for member in kind:
            members.append(_load(context, builder, member, words, offset))
            offset += _word_count(member)
        return context.make_tuple(builder, kind, members)
    if isinstance(kind, types.Array):
        array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
        shape = [word(1 + axis) for axis in range(kind.ndim)]
        strides = [word(1 + kind.ndim + axis) for axis in range(kind.ndim)]
        size_bytes = context.get_abi_sizeof(item)
        populate_array(array, word(0, item.as_pointer()), shape, strides, size_bytes, meminfo=None)
        return array._getvalue()
    if isinstance(kind, types.Record):
        return word(0, context.get_value_type(kind))
    if isinstance(kind, types.Float):
        return context.cast(builder, word(0, ir.DoubleType()), types.float64, kind)
    return context.cast(builder, word(0), types.int64, kind)


@register_model(StructType)
class _Address(PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@lower_getattr_generic(StructType)  # type: ignore[untyped-decorator]
def _load_field(context: Any, builder: Any, kind: StructType, words: Any, name: str) -> Any:
    before = list(kind.fields.values())[: list(kind.fields).index(name)]
    return _load(context, builder, kind.fields[name], words, sum(map(_word_count, before)))


@unbox(StructType)  # type: ignore[untyped-decorator]
def _unbox(kind: StructType, struct: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(struct, "_address")
    word = unboxer.pyapi.long_as_longlong(address)
    unboxer.pyapi.decref(address)
    words = unboxer.builder.inttoptr(word, _WORD.as_pointer())
    return NativeValue(words, is_error=unboxer.pyapi.c_api_error())
