"""Compiles one image, on standard output: "kernels" has the executor and every fold, and "graphs" that folder.

This runs in a process of its own, so ranks never pay for importing Numba.
"""

import ctypes
import gc
import marshal
import platform
import sys
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import njit, types

from ringcoll.kernels import image, rates
from ringcoll.kernels.cache import MARK
from ringcoll.kernels.codegen import fold, libraries
from ringcoll.kernels.codegen.machine import INLINED, INT, OPTIONS, WORD
from ringcoll.kernels.dropin import methods, requests
from ringcoll.kernels.executor import messages
from ringcoll.kernels.graphs import events, routing, trees
from ringcoll.kernels.layouts.python import METHODS, Method
from ringcoll.kernels.operations import KERNELS
from ringcoll.kernels.python import entries
from ringcoll.kernels.target import target_machine

ENTRIES = (
    entries.collective, entries.handle_method, entries.queue_command,
    methods.buffer_method, methods.object_method, methods.exchange,
    requests.request_method, requests.prune_requests, requests.succeed,
    messages.poll_request, messages.probe_nothing,
)  # fmt: skip
GRAPH_ENTRIES = (routing.spread, events.begin, events.advance, trees.regrow)


def _optimise(module: Any, machine: Any) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False  # the kernels are vector code already
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)


def _source(machine: Any) -> Any:
    source = ir.Module()
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    return source


def _entries(machine: Any, entries: Sequence[Any]) -> Any:
    """Numba's code for the entries, each under its own name and with a C signature. All else is private."""
    source, modules = _source(machine), []
    libraries.keep_apart()
    for entry in entries:
        signature = (types.int64,) * entry.__code__.co_argcount
        function = njit(**OPTIONS)(entry)
        function.compile(signature)
        modules.append(llvm.parse_assembly(function.inspect_llvm(signature)))
        # Numba returns a status, and the result through a pointer. Nothing here raises, so the status is dropped.
        pointer, words = WORD.as_pointer(), [WORD] * len(signature)
        name = function.overloads[signature].fndesc.mangled_name
        inner = ir.Function(source, ir.FunctionType(INT, [pointer, pointer, *words]), name)
        outer = ir.Function(source, ir.FunctionType(WORD, words), entry.__name__)
        builder = ir.IRBuilder(outer.append_basic_block())
        result, failure = builder.alloca(WORD), builder.alloca(WORD)
        builder.call(inner, [result, failure, *outer.args])
        builder.ret(builder.load(result))
    linked = llvm.parse_assembly(str(source))
    for module in modules:
        linked.link_in(module)
    libraries.link_into(linked)
    public = {entry.__name__ for entry in entries}
    for symbol in (*linked.functions, *linked.global_variables):
        if not symbol.is_declaration:
            symbol.linkage = "external" if symbol.name in public or symbol.name.endswith("_record") else "internal"
    for function in linked.functions:
        if function.name.startswith(tuple(INLINED)):
            function.add_function_attribute("alwaysinline")
    _optimise(linked, machine)
    return linked


def _methods(machine: Any) -> Any:
    """CPython does not tell a C method which one it is. So each gets a function that passes its record to its entry."""
    source, record_type = _source(machine), ir.ArrayType(WORD, ctypes.sizeof(Method) // 8)
    for index in range(METHODS):
        record = ir.GlobalVariable(source, record_type, f"method_{index}_record")
        record.initializer = record_type(None)
        function = ir.Function(source, ir.FunctionType(WORD, [WORD] * 4), f"method_{index}")
        builder = ir.IRBuilder(function.append_basic_block())
        entry = builder.load(builder.bitcast(record, ir.FunctionType(WORD, [WORD] * 5).as_pointer().as_pointer()))
        builder.ret(builder.call(entry, [builder.ptrtoint(record, WORD), *function.args], tail=True))
    return llvm.parse_assembly(str(source))


def kernels(machine: Any, symbols: list[str], features: str) -> Any:
    """The optimised LLVM module of these fold kernels."""
    source = _source(machine)
    for symbol in symbols:
        fold.define(source, symbol, native_halves=platform.machine() == "aarch64" or "+f16c" in features)
    module = llvm.parse_assembly(str(source))
    _optimise(module, machine)
    return module


def main(part: str) -> None:
    gc.disable()  # the process is short, and makes millions of objects
    machine, features = target_machine()
    module = _entries(machine, GRAPH_ENTRIES if part == "graphs" else ENTRIES)
    if part == "kernels":
        module.link_in(_methods(machine))
        module.link_in(kernels(machine, KERNELS, features))
    for function in module.functions:
        if function.is_declaration and function.name.lower().startswith(("numba", "nrt")):
            sys.exit(f"the compiled code calls {function.name}, which exists only where Numba is loaded")
    code = image.lay_out(machine.emit_object(module))
    sys.stdout.buffer.write(MARK + marshal.dumps(code if part == "graphs" else (code, rates.turn_bytes()), 4))


if __name__ == "__main__":
    main(sys.argv[1])
