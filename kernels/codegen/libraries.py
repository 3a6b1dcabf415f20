"""Has Numba keep each function's LLVM module apart, to be linked once.

By itself it links every callee into every caller, and makes machine code of each result, which nothing here runs.
That is half of the build's time. A Numba that no longer takes this class does so again, and the build still works.
"""

from typing import Any

from numba import njit
from numba.core import codegen

_finished: list[Any] = []


class _Unlinked(codegen.JITCodeLibrary):
    def finalize(self) -> None:
        self._finalized = True
        _finished.append(self)

    def get_pointer_to_function(self, name: str) -> int:
        return 0


def keep_apart() -> None:
    njit(lambda: None)()  # Numba compiles and runs parts of itself at its first use
    codegen.JITCPUCodegen._library_class = _Unlinked
    codegen.JITCPUCodegen.set_env = lambda *_: None  # which writes to the machine code


def link_into(module: Any) -> None:
    """Add the functions that it calls, and those that they call. The linker takes only what is asked for."""
    missing: set[str] = set()
    while missing != (missing := {function.name for function in module.functions if function.is_declaration}):
        for library in reversed(_finished):
            module.link_in(library._get_module_for_linking(), preserve=True)
