"""Compile functions, and keep the machine code on disk for as long as it is right."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
from numba.core import event, sigutils
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from kvtune.native.disk_cache import keep_on_disk
from kvtune.native.pipelines import HelperCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they run without reference counting, which would otherwise cost an
# atomic operation per array on every call.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_JIT_OPTIONS = {**_OPTIONS, "no_cfunc_wrapper": True}

type_of = numba.typeof  # so that no import of numba comes before this package's check

_PACKAGE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (kvtune[\w.]*) import", re.MULTILINE)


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

    numba notices edits to a function's own file only, and names its cache files after it. Nor does
    it keep code with NUMBA_BOUNDSCHECK apart from code without.
    """
    scope = function.__globals__ | constants if constants else function.__globals__
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__)
    copy.__doc__ = function.__doc__
    named = owner or function
    digests = "".join(map(_digest, sorted({function.__module__, named.__module__})))
    checks = "_checked" if numba.config.BOUNDSCHECK else ""
    copy.__qualname__ = f"{function.__qualname__}_{named.__name__}_{digests}{checks}"
    return cast(Function, copy)


@cache
def _digest(module: str) -> str:
    """Hash `module` and all that it reaches through `from kvtune.some.module import name`."""
    own_file = getattr(sys.modules[module], "__file__", None)
    pending, sources = [Path(own_file)] if own_file else [], {}
    while pending:
        path = pending.pop()
        if path not in sources:
            sources[path] = _read(path)
            pending += map(_source_file, _IMPORT.findall(sources[path]))
    return hashlib.sha256("".join(sources.values()).encode()).hexdigest()[:12]


def _source_file(module: str) -> Path:
    path = _PACKAGE_ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
