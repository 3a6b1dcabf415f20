"""Compiles the executor and every kernel to one object file, on standard output.

This runs in a process of its own, so ranks never pay for importing Numba.
"""

import platform
import sys
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import cfunc, types

from ringcoll.kernels import fold
from ringcoll.kernels.entries import ENTRIES
from ringcoll.kernels.machine import OPTIONS
from ringcoll.kernels.operations import KERNELS
from ringcoll.kernels.target import target_machine


def _optimise(module: Any, machine: Any) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False  # the kernels are vector code already
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


def _entries() -> Any:
    """Numba's code for the entries, with all else made private so that its error paths fall away."""
    linked = None
    for entry in ENTRIES:
        function = cfunc(types.int64(types.int64, types.int64, types.int64), **OPTIONS)(entry)
        module = llvm.parse_assembly(function.inspect_llvm())
        for symbol in (*module.functions, *module.global_variables):
            if symbol.name == function.native_name:
                symbol.name = entry.__name__
            elif not symbol.is_declaration:
                symbol.linkage = "internal"
        if linked is None:
            linked = module
        else:
            linked.link_in(module)
    return linked


def kernels(machine: Any, symbols: list[str], features: str) -> Any:
    """The optimised LLVM module of these fold kernels."""
    source = ir.Module()
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    for symbol in symbols:
        fold.define(source, symbol, native_halves=platform.machine() == "aarch64" or "+f16c" in features)
    module = llvm.parse_assembly(str(source))
    _optimise(module, machine)
    return module


def main() -> None:
    machine, features = target_machine()
    module = _entries()
    _optimise(module, machine)
    module.link_in(kernels(machine, KERNELS, features))
    for function in module.functions:
        if function.is_declaration and function.name.lower().startswith(("numba", "nrt")):
            sys.exit(f"the compiled code calls {function.name}, which exists only where Numba is loaded")
    sys.stdout.buffer.write(machine.emit_object(module))


if __name__ == "__main__":
    main()
