"""Compiling a kernel and all that it calls as one program.

numba optimizes each function and makes its machine code, and then does both again within each caller, and each
caller's caller. That was most of a first run. It also leaves two copies of a callee, which round differently: a process
that has just compiled uses one, and a process that reads the cache the other.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# How numba's names for compiled Python functions begin.
_MANGLED = "_ZN"


def _replace_linkage(module: Any, old: Linkage, new: Linkage) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage == old and function.name.startswith(_MANGLED):
            function.linkage = new


class _Callee(JITCodeLibrary):
    """Hands its code to its callers as it is, and keeps none that would have to be compiled."""

    def _optimize_final_module(self) -> None:
        _replace_linkage(self._final_module, Linkage.external, Linkage.linkonce_odr)
        self._shared_module = self._final_module.clone()
        # The optimizer drops internal functions that nothing calls.
        _replace_linkage(self._final_module, Linkage.linkonce_odr, Linkage.internal)
        super()._optimize_final_module()


class _Program(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        _replace_linkage(self._final_module, Linkage.linkonce_odr, Linkage.internal)
        super()._optimize_final_module()


class LinkingCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        library_class = _Callee if self.state.flags.no_cpython_wrapper else _Program
        self.state.library = library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
