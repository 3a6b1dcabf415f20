"""Compiles the executor and every kernel to one object file, on standard output.

This runs in a process of its own, so ranks never pay for importing Numba.
"""

import ctypes
import platform
import sys
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import cfunc, types

from ringcoll.kernels.codegen import fold
from ringcoll.kernels.codegen.machine import OPTIONS, WORD
from ringcoll.kernels.layouts.state import METHODS, Method
from ringcoll.kernels.operations import KERNELS
from ringcoll.kernels.python.entries import ENTRIES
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
        function = cfunc(types.int64(*[types.int64] * entry.__code__.co_argcount), **OPTIONS)(entry)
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


def _source(machine: Any) -> Any:
    source = ir.Module()
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    return source


def _methods(machine: Any) -> Any:
    """CPython does not tell a C method which one it is. So each gets a function that passes its own record on."""
    source, record_type = _source(machine), ir.ArrayType(WORD, ctypes.sizeof(Method) // 8)
    method = ir.Function(source, ir.FunctionType(WORD, [WORD] * 5), "method")
    for index in range(METHODS):
        record = ir.GlobalVariable(source, record_type, f"method_{index}_record")
        record.initializer = record_type(None)
        function = ir.Function(source, ir.FunctionType(WORD, [WORD] * 4), f"method_{index}")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(builder.call(method, [builder.ptrtoint(record, WORD), *function.args], tail=True))
    return llvm.parse_assembly(str(source))


def kernels(machine: Any, symbols: list[str], features: str) -> Any:
    """The optimised LLVM module of these fold kernels."""
    source = _source(machine)
    for symbol in symbols:
        fold.define(source, symbol, native_halves=platform.machine() == "aarch64" or "+f16c" in features)
    module = llvm.parse_assembly(str(source))
    _optimise(module, machine)
    return module


def main() -> None:
    machine, features = target_machine()
    module = _entries()
    _optimise(module, machine)
    module.link_in(_methods(machine))
    module.link_in(kernels(machine, KERNELS, features))
    for function in module.functions:
        if function.is_declaration and function.name.lower().startswith(("numba", "nrt")):
            sys.exit(f"the compiled code calls {function.name}, which exists only where Numba is loaded")
    sys.stdout.buffer.write(machine.emit_object(module))


if __name__ == "__main__":
    main()
