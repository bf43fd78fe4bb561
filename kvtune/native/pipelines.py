"""numba pipelines that compile less.

numba links, optimizes and emits every function with all of its callees, and then does it all again
in each caller. Here a helper is only tidied, and each kernel is linked and optimized once.
"""

import gc
from graphlib import TopologicalSorter
from typing import Any

import llvmlite.binding as llvm
from numba.core import config, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# For what no kernel has: closures, `with`, array expressions, and constants that decide types.
_SKIPPED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    untyped_passes.DeadBranchPrune,
    typed_passes.NopythonRewrites,
)


class _LeanCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] not in _SKIPPED_PASSES]
        return [pipeline]


class HelperCompiler(_LeanCompiler):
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


class KernelCompiler(_LeanCompiler):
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

    def _link_callees_into(self, module: Any) -> None:
        callees, pending = {}, [self]
        while pending:
            if (library := pending.pop()) not in callees:
                is_unlinked = library is self or isinstance(library, _HelperLibrary)
                callees[library] = library._linking_libraries if is_unlinked else []
                pending += callees[library]
        # LLVM links only what is referred to, so a callee must come after all of its callers.
        for library in list(TopologicalSorter(callees).static_order())[-2::-1]:
            module.link_in(JITCodeLibrary._get_module_for_linking(library), preserve=True)


class _HelperLibrary(_TidiedLibrary):
    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.add("inlinehint")
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """For a caller that numba compiles in its own way."""
        module = super()._get_module_for_linking().clone()
        self._link_callees_into(module)
        return module


class _KernelLibrary(_TidiedLibrary):
    def finalize(self) -> None:
        self._link_callees_into(self._final_module)
        self._linking_libraries.clear()
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal  # inlined if it has a single caller
        builder = self._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)
