"""Structs behind pointers, so that one compiled driver can hold policies of any type."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Generic, Self, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, type_callable
from numpy.typing import NDArray

from kvtune.native.jit import kernel_for
from kvtune.native.structs import Struct, StructType

Item = TypeVar("Item", bound=Struct)
Bytes = NDArray[np.uint8]

C_SIGNATURE = "int64(int64, int64)"


class _Owner(bytearray):
    """Memory that keeps alive the arrays that it points to."""

    referents: object


def pack(structs: Sequence[Struct]) -> Bytes:
    """Lay out Structs of one type as kernels see them, one to a row."""
    layout = cpu_target.target_context.get_value_type(numba.typeof(structs[0]))
    memory = _Owner(cpu_target.target_context.get_abi_sizeof(layout) * len(structs))
    memory.referents = structs
    rows = np.frombuffer(memory, np.uint8).reshape(len(structs), -1)
    for row, struct in zip(rows, structs, strict=True):
        _writer_for(type(struct))(row.ctypes.data, struct)
    return rows


class StructList(Struct, Generic[Item]):
    """Any number of Structs of one type."""

    first: Item
    rows: Bytes

    @classmethod
    def of(cls, items: Sequence[Item]) -> Self:
        return cls(items[0], pack(items))

    def length(self) -> int:
        return len(self.rows)


def item_at(items: StructList[Item], index: int) -> Item:
    """Return one item, in kernels only. As a method it would have to copy the item's Rows."""
    raise NotImplementedError


@type_callable(item_at)  # type: ignore[untyped-decorator]
def _type_item_at(_: Any) -> Any:
    return lambda items, index: items[0]


@lower_builtin(item_at, StructType, types.Integer)  # type: ignore[untyped-decorator]
def _lower_item_at(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    rows = context.make_array(signature.args[0][1])(
        context, builder, builder.extract_value(args[0], 1)
    )
    if context.enable_boundscheck:
        index = context.cast(builder, args[1], signature.args[1], types.intp)
        cgutils.do_boundscheck(context, builder, index, builder.extract_value(rows.shape, 0))
    first = builder.bitcast(rows.data, context.get_value_type(signature.return_type).as_pointer())
    return builder.load(builder.gep(first, [args[1]]))


@intrinsic  # type: ignore[untyped-decorator]
def read(_: Any, address: Any, numba_type: Any) -> Any:
    """Load a value from `address`."""
    loaded = numba_type.instance_type

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], context.get_value_type(loaded).as_pointer()))

    return loaded(types.int64, numba_type), generate


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, function_address: Any, state_address: Any, arguments: Any) -> Any:
    """Call a function of C_SIGNATURE with the addresses of a state and of `arguments`.

    If it raises, numba only prints the exception, and the call returns 0.
    """

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        word = ir.IntType(64)
        function = builder.inttoptr(args[0], ir.FunctionType(word, [word, word]).as_pointer())
        on_stack = cgutils.alloca_once_value(builder, args[2])
        return builder.call(function, [args[1], builder.ptrtoint(on_stack, word)])

    return types.int64(types.int64, types.int64, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[1], builder.inttoptr(args[0], args[1].type.as_pointer()))

    return types.void(types.int64, value), generate


def _write(address: int, struct: Struct) -> None:
    _store(address, struct)


@cache
def _writer_for(owner: type) -> Any:
    return kernel_for(owner, _write)
