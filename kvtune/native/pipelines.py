"""numba pipelines that compile less.

numba links, optimizes and emits every function with all of its callees, and then does it all again
in each caller. Here a helper is only tidied, and each kernel is linked and optimized once.
"""

import gc
from graphlib import TopologicalSorter
from typing import Any

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class HelperCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), "helper")
        self.state.flags = self.state.flags.copy()
        self.state.flags.no_compile = True

    def compile_extra(self, function: Any) -> Any:
        result = super().compile_extra(function)
        entry_point = object().__sizeof__  # never called: numba wants a unique built-in as a key
        result.target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


class KernelCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()

    def compile_extra(self, function: Any) -> Any:
        """Nearly all that numba allocates stays in use, so looking for garbage only takes time."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class _TidiedLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._pass_builder())

    def _pass_builder(self) -> Any:
        """Kernels follow pointers in short loops, which gain nothing from being unrolled."""
        tuning = llvm.create_pipeline_tuning_options(speed_level=min(config.OPT, 2))
        tuning.loop_vectorization = tuning.loop_unrolling = tuning.loop_interleaving = False
        return llvm.create_pass_builder(self._codegen._tm, tuning)


class _HelperLibrary(_TidiedLibrary):
    def finalize(self) -> None:
        self._finalized = True


class _KernelLibrary(_TidiedLibrary):
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        callees, pending = {}, [self]
        while pending:
            library = pending.pop()
            if library not in callees:
                is_unlinked = library is self or isinstance(library, _HelperLibrary)
                callees[library] = library._linking_libraries if is_unlinked else []
                pending += callees[library]
        # LLVM links only what is referred to, so a callee must come after all of its callers.
        self._linking_libraries = list(TopologicalSorter(callees).static_order())[-2::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal  # inlined if it has a single caller
                function.add_function_attribute("inlinehint")
        builder = self._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)
