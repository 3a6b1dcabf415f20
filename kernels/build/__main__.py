"""Builds one part, "core" or "graphs", and writes its images to standard output.

Each source file is compiled alone and cached, so an edit rebuilds that file. All are then optimised together.
"""

import gc
import marshal
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from ringcoll.kernels import cache, rates, store
from ringcoll.kernels.build import methods, sources
from ringcoll.kernels.build.errors import BuildError
from ringcoll.kernels.build.objects import loadable

_ROOTS = {
    "core": [
        "python.collectives", "python.commands", "dropin.methods", "dropin.objects", "dropin.requests", "libfabric",
    ],
    "graphs": ["graphs.events", "graphs.routing", "graphs.trees"],
}  # fmt: skip
_UNITS, _KERNELS = "ringcoll.kernels.build.units", "ringcoll.kernels.reductions.vector"
_MOST_PROCESSES = 8  # each holds a copy of Numba
_MOST_FILES, _MOST_BYTES = 1000, 128 << 20


class _Piece(NamedTuple):
    """The code of one module, and the module whose `compile_unit` makes it."""

    module: str
    builder: str

    @property
    def file_name(self) -> str:
        return f"unit-{store.digest_of((), sources.digest(*self), cache.tools())}.bc"

    def make(self) -> bytes:
        return store.fetch(self.file_name, lambda: import_module(self.builder).compile_unit(self.module))


def _make_all(pieces: list[_Piece]) -> list[bytes]:
    missing = [piece for piece in pieces if not any(store.read(at / piece.file_name) for at in store.folders())]
    made: dict[_Piece, bytes] = {}
    if (processes := min(len(missing), len(os.sched_getaffinity(0)), _MOST_PROCESSES)) > 1:
        import_module(_UNITS).contexts()  # once, for all the processes
        with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
            made = dict(zip(missing, pool.map(_Piece.make, missing)))
    if missing:
        store.prune("unit-*.bc", _MOST_FILES, _MOST_BYTES)
    return [made.get(piece) or piece.make() for piece in pieces]


def link(units: list[bytes], is_public: Callable[[str], bool] = lambda name: "." not in name) -> Any:
    """One module, in which only entries and static records can be found by name."""
    linked = llvm.parse_bitcode(units[0])
    for unit in units[1:]:
        linked.link_in(llvm.parse_bitcode(unit))
    for symbol in (*linked.functions, *linked.global_variables):
        if not symbol.is_declaration:
            symbol.linkage = "external" if is_public(symbol.name) else "internal"
        elif symbol.name.lower().startswith(("numba", "nrt", "_zn")):
            sys.exit(f"the compiled code calls {symbol.name}, which exists only where Numba is loaded")
    return linked


def build(part: str) -> Any:
    modules = sources.reached_from(*(f"ringcoll.kernels.{name}" for name in _ROOTS[part]))
    pieces = [_Piece(module, _UNITS) for module in modules if sources.has_compiled_code(module)]
    if part == "graphs":
        return [loadable(link(_make_all(pieces)))]
    kernels, *units = _make_all([_Piece(_KERNELS, _KERNELS), *pieces])
    core = link(units)
    core.link_in(methods.trampolines())
    return [loadable(core), marshal.loads(kernels)], rates.turn_bytes()


if __name__ == "__main__":
    gc.disable()  # the process is short, and makes millions of objects
    try:
        sys.stdout.buffer.write(cache.MARK + marshal.dumps(build(sys.argv[1]), 4))
    except BuildError as error:
        sys.exit(str(error))
