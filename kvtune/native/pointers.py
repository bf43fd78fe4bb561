"""Structs behind pointers, so that one compiled driver can hold policies of any type."""

from collections.abc import Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from kvtune.native.jit import type_of
from kvtune.native.structs import Struct

Item = TypeVar("Item", bound=Struct)
Addresses = NDArray[np.int64]

C_SIGNATURE = "int64(int64, int64)"


class _Owner(bytearray):
    """Memory that keeps alive the Structs that it points to."""

    referents: object


def addresses_of(structs: Sequence[Struct]) -> Addresses:
    memory = _Owner(np.array([struct._address for struct in structs], np.int64))
    memory.referents = tuple(structs)
    return np.frombuffer(memory, np.int64)


class StructList(Struct, Generic[Item]):
    """Any number of Structs of one type."""

    first: Item
    addresses: Addresses

    @classmethod
    def of(cls, items: Sequence[Item]) -> Self:
        if len(set(map(type_of, items))) > 1:
            raise TypeError("the items of a StructList must have fields of the same types")
        return cls(items[0], addresses_of(items))

    def length(self) -> int:
        return len(self.addresses)

    def at(self, index: int) -> Item:
        """In kernels only."""
        item: Item = _struct_at(self.addresses[index], self.first)
        return item


@intrinsic  # type: ignore[untyped-decorator]
def _struct_at(_: Any, address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], args[1].type)

    return like(types.int64, like), generate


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
