"""Classes whose fields and methods work inside kernels.

numba's own classes can't be cached on disk, but a Struct can. It is a named tuple with
inheritance, whose methods numba resolves at compile time. Whatever changes lives in its arrays.
"""

import inspect
import mmap
from collections import namedtuple
from functools import cache, cached_property
from typing import Any, ClassVar, TypeAlias, cast, dataclass_transform

import numpy as np
from numba import types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import lower_builtin, typeof_impl
from numpy.typing import DTypeLike, NDArray

from kvtune.native.jit import helper, type_of
from kvtune.native.layout import StructType, words_of

Table: TypeAlias = Any  # an array of rows with named fields: `table[i].field`
Row: TypeAlias = Any  # one such row; passed by reference, but copied if a kernel returns it

_SMALL_BYTES = 2**16
_ARRAY_TYPES: dict[tuple[Any, ...], Any] = {}
_struct_type = cache(StructType)


@dataclass_transform(frozen_default=True)
class Struct(tuple[Any, ...]):
    """Declare fields as annotations. Methods are compiled; only Python can make a Struct."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._fields = tuple(dict.fromkeys([*cls._fields, *inspect.get_annotations(cls)]))
        layout = namedtuple("layout", cls._fields)  # type: ignore[misc]
        for name in ("__new__", "_asdict", *cls._fields):
            setattr(cls, name, vars(layout)[name])

    @cached_property
    def _numba_type(self) -> StructType:
        return _struct_type(type(self), tuple(map(_field_type, self)))

    @cached_property
    def _words(self) -> NDArray[np.int64]:
        # Two threads may get here at once, and neither's array may be dropped while in use.
        words = np.fromiter(words_of(self), np.int64)
        return cast(NDArray[np.int64], vars(self).setdefault("_words", words))

    @cached_property
    def _address(self) -> int:
        return self._words.ctypes.data


def _field_type(field: Any) -> Any:
    """numba takes long to type named fields, and a search makes thousands of equal Structs."""
    if isinstance(field, Struct):
        return field._numba_type
    if not isinstance(field, np.ndarray | np.void):
        return type_of(field)
    kind = type(field), field.dtype, field.ndim, field.flags.num
    if kind not in _ARRAY_TYPES:
        _ARRAY_TYPES[kind] = type_of(field)
    return _ARRAY_TYPES[kind]


def new_array(length: int, dtype: DTypeLike) -> NDArray[Any]:
    """Return zeros that take memory only as they are written, so spare room is free.

    `np.zeros` would clear a recycled allocation at once, all of it.
    """
    size_bytes = length * np.dtype(dtype).itemsize
    if size_bytes < _SMALL_BYTES:
        return np.zeros(length, dtype)
    try:
        return np.frombuffer(mmap.mmap(-1, size_bytes, access=mmap.ACCESS_COPY), dtype)
    except OSError:
        raise MemoryError from None


def new_table(rows: int, **fields: type) -> Table:
    return new_array(rows, _row_dtype(*fields.items())).view(np.recarray)


@cache
def _row_dtype(*fields: tuple[str, type]) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(fields), align=True)))


def new_row(**fields: type) -> Row:
    """Return one zeroed row: a Struct's mutable scalars."""
    return new_table(1, **fields)[0]


typeof_impl.register(Struct, lambda struct, _: struct._numba_type)


@infer_getattr
class _Attributes(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        method = getattr(struct_type.instance_class, name, None)
        if inspect.isfunction(method):
            return types.BoundFunction(_call_template(method), struct_type)
        return struct_type.fields.get(name)


@cache
def _call_template(method: Any) -> type:
    """Teach numba that `struct.method(...)` is `method(struct, ...)`."""
    helper(method)

    def resolve(context: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        context.refresh()
        function_type = context.resolve_value_type(method)
        return function_type, context.resolve_function_type(function_type, args, kwargs)

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = (Struct, method)

        def generic(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            widened = (self.this, *map(_widened, args))
            return resolve(self.context, widened, kwargs)[1].as_method()

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = context.get_function(*resolve(context.typing_context, signature.args, {}))
        context.add_linking_libs(getattr(function, "libs", ()))
        return function(builder, args)

    lower_builtin(Template.key, types.VarArg(types.Any))(lower)
    return Template


def _widened(argument: Any) -> Any:
    """Pass constants and narrow integers as int64, or a method is compiled once for each."""
    plain = types.unliteral(argument)
    return types.int64 if isinstance(plain, types.Integer) and plain.bitwidth < 64 else plain
