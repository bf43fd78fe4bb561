"""Compile functions, and keep the machine code on disk for as long as it is right."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event, sigutils
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from kvtune.native.digests import source_digest
from kvtune.native.disk_cache import keep_on_disk
from kvtune.native.pipelines import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they run without reference counting, which would otherwise cost an
# atomic operation per array on every call.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_JIT_OPTIONS = {**_OPTIONS, "no_cfunc_wrapper": True}

type_of = numba.typeof  # so that no import of numba comes before this package's check


def helper(function: Function) -> Function:
    """Let kernels call `function`. Called from Python, it runs as Python."""
    return cast(Function, register_jitable(pipeline_class=HelperCompiler, **_JIT_OPTIONS)(function))


def kernel(function: Function) -> Function:
    """Compile `function` on first use. It runs without the GIL."""
    copy = _versioned(function)
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_JIT_OPTIONS)(copy)
    keep_on_disk(dispatcher, copy)
    return cast(Function, dispatcher)


def c_function_for(owner: type, function: Function, signature: str, **constants: object) -> Any:
    """Compile `function` for the class `owner`, with `constants` as globals, to a C function."""
    copy = _versioned(function, owner, constants)
    parsed = sigutils.normalize_signature(signature)
    compiled = CFunc(copy, parsed, {}, dict(_OPTIONS), KernelCompiler)
    keep_on_disk(compiled, copy)
    compiled.compile()
    return compiled


@contextmanager
def on_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` whenever something has to be compiled because it isn't on disk."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            callback()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


def _versioned(
    function: Function, owner: type | None = None, constants: dict[str, object] | None = None
) -> Function:
    """Copy `function` under a name that changes with any source file that it depends on.

    numba names its cache files after the function, and doesn't keep code with NUMBA_BOUNDSCHECK
    apart from code without.
    """
    scope = function.__globals__ | constants if constants else function.__globals__
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__)
    copy.__doc__ = function.__doc__
    named = owner or function
    digests = "".join(map(source_digest, sorted({function.__module__, named.__module__})))
    checks = "_checked" if numba.config.BOUNDSCHECK else ""
    copy.__qualname__ = f"{function.__qualname__}_{named.__name__}_{digests}{checks}"
    return cast(Function, copy)
