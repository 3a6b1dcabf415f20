"""Keeps ringcoll working while the interpreter shuts down, as mpi4py works until it finalises MPI after that.

Python empties the modules that outlive its exit handlers, and the destructors of their objects may make collective
calls. It passes over a module that it no longer lists, and it empties `sys` last.
"""

import ctypes
import sys
from collections.abc import Callable

# ringcoll, and the modules whose Python code it may run to plan a call or to leave.
_NEEDED = (
    "ringcoll", "mpi4py", "numpy", "llvmlite", "array", "bisect", "collections", "contextlib", "copy", "ctypes",
    "dataclasses", "fractions", "functools", "graphlib", "hashlib", "itertools", "json", "math", "mmap", "numbers",
    "operator", "os", "pathlib", "pickle", "posixpath", "socket", "struct", "threading", "time", "typing", "weakref",
    "zlib",
)  # fmt: skip


class _Last:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __del__(self) -> None:
        self._function()


class _Unlister:
    """Python drops `sys.meta_path` when all exit handlers have run, and just before it lists the modules to empty."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        return None

    def __del__(self) -> None:
        for name in [name for name in sys.modules if name.partition(".")[0] in _NEEDED]:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules.pop(name)))


def after_all_destructors(function: Callable[[], None]) -> None:
    """Call this from an exit handler."""
    sys.meta_path = [*sys.meta_path, _Unlister()]  # a new list, as the interpreter keeps the first one
    vars(sys)["_ringcoll_last"] = _Last(function)
