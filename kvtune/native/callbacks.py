"""Calls from a kernel back into Python. An exception can't cross the kernel, so it waits."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.native.pointers import call
from kvtune.native.structs import Struct

_C_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int64)
_this_thread = threading.local()


class Callback(Struct):
    """Once its function has raised, it does nothing."""

    address: NDArray[np.int64]  # a view of the C function, which keeps that alive

    @classmethod
    def of(cls, function: Callable[[], None]) -> Self:
        calls = _calls(function)
        next(calls)
        return cls(np.frombuffer(memoryview(_C_FUNCTION(calls.__next__)), np.int64))

    def run(self) -> None:
        call(self.address[0], 0, 0)


def raise_pending() -> None:
    """Raise what a callback has raised in this thread. Call it after each kernel that runs any."""
    if error := vars(_this_thread).pop("error", None):
        raise error


def _calls(function: Callable[[], None]) -> Iterator[int]:
    """A generator resumes inside its `try`. A function would get Ctrl-C before it got there."""
    try:
        while True:
            yield 0
            function()
    except GeneratorExit:
        return
    except BaseException as error:
        vars(_this_thread).setdefault("error", error)
    while True:
        yield 0
