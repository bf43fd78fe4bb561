"""A numba pipeline for functions that only kernels call.

numba optimizes every function and emits machine code for it, callees included, and then does it
all again in each caller. A helper is always inlined, so it can stay unoptimized until then.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class InlineOnly(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "helper")
        self.state.flags = self.state.flags.copy()
        self.state.flags.no_compile = True

    def compile_extra(self, function: Any) -> Any:
        result = super().compile_extra(function)
        entry_point = object().__sizeof__  # never called: numba wants a unique built-in as a key
        result.target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True
