"""A Numba pipeline for functions that are only ever called by other compiled code.

Numba optimises each function and makes machine code of it, and then links its LLVM code into every
caller and does both again. For a kernel five calls deep, that is most of the time of a first run.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class LinkOnly(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Load only the variables in which Numba keeps each function's environment, as `print` needs."""
        whole: Any = self._final_module  # type: ignore[has-type]
        variables = [str(each) for each in whole.global_variables if each.linkage == binding.Linkage.common]
        self._final_module = binding.parse_assembly("\n".join(variables))
        super()._finalize_final_module()
        self._final_module = whole
