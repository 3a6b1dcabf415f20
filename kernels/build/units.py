"""Compiles one source file to LLVM bitcode. Calls between files go by declared signatures, so each is built alone."""

from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import callconv, compiler, cpu, funcdesc, targetconfig, typed_passes
from numba.core.errors import NumbaError

from ringcoll.kernels.build import syntax
from ringcoll.kernels.build.calls import call_compiled, declare_entry
from ringcoll.kernels.build.errors import BuildError
from ringcoll.kernels.build.inference import Inference
from ringcoll.kernels.build.lowering import Lowering
from ringcoll.kernels.build.objects import keep_frame, new_module, optimise
from ringcoll.kernels.build.values import from_c, numba_type, result_type, signature_of, to_c
from ringcoll.kernels.dialect.functions import CHECKED, Function
from ringcoll.kernels.dialect.types import Form


@cache
def contexts() -> tuple[Inference, Any]:
    """Numba's two. The code is saved and run without Numba, so it has neither Numba's allocator nor its errors."""
    typing = Inference()
    target = cpu.CPUContext(typing)
    target.refresh()
    typing.refresh()
    errors = callconv.create_error_model("numpy", target)
    return typing, target.subtarget(enable_nrt=False, error_model=errors, enable_debuginfo=CHECKED)


def _refuse_library(library: Any) -> None:
    raise NumbaError("this needs a function of Numba's own, which the compiled code cannot call")


def _lower(module: Any, function: Function) -> Any:
    typing, target = contexts()
    kinds, typing.result = tuple(map(numba_type, signature_of(function)[0].values())), result_type(function)
    code = compiler.run_frontend(syntax.rewritten(function))
    typed = typed_passes.type_inference_stage(typing, target, code, kinds, typing.result)
    descriptor = funcdesc.PythonFunctionDescriptor.from_specialized_function(
        code, typed.typemap, typing.result, typed.calltypes, lambda *_, **__: function.symbol, False, False, ()
    )
    descriptor.qualname = function.symbol
    library = SimpleNamespace(create_ir_module=lambda _: module, add_linking_library=_refuse_library)
    with target.push_code_library(library):
        lowering = Lowering(target, library, descriptor, code)
        lowering.source = function
        lowering.lower_normal_function(descriptor)
    if not CHECKED and (function.is_inlined or lowering.holds_references):  # its slots would slow its caller
        lowering.function.attributes.add("alwaysinline" if function.is_inlined else "noinline")
    return lowering.function


def _export(module: Any, function: Function) -> Any:
    (parameters, result), exported = signature_of(function), declare_entry(module, function)
    builder = ir.IRBuilder(exported.append_basic_block())
    arguments = [from_c(builder, kind, value) for kind, value in zip(parameters.values(), exported.args)]
    raised, value = call_compiled(contexts()[1], builder, function, arguments)
    if result.form is Form.VOID:
        builder.ret_void()
    else:
        value = to_c(builder, result, value)
        builder.ret(builder.select(raised, value.type(-1 if result.form is Form.INT else None), value))
    return exported


def _define(module: Any, function: Function) -> None:
    code = function.source.__code__
    try:
        defined = [_lower(module, function), *([_export(module, function)] if function.is_entry else [])]
    except NumbaError as error:
        line = getattr(getattr(error, "loc", None), "line", None)
        lines = [each.strip() for each in str(error).splitlines() if each.strip()]
        raise BuildError(code.co_filename, line or code.co_firstlineno, lines[0]) from None
    except TypeError as error:  # an annotation that is missing, or that stands for no C type
        raise BuildError(code.co_filename, code.co_firstlineno, str(error)) from error
    if CHECKED:
        for each in defined:
            keep_frame(each)


def compile_unit(name: str) -> bytes:
    """The bitcode of the compiled functions of a module."""
    module, flags = new_module(), compiler.Flags()
    flags.debuginfo = flags.dbg_directives_only = CHECKED
    with targetconfig.ConfigStack().enter(flags):
        for each in vars(import_module(name)).values():
            if isinstance(each, Function) and each.has_body and each.source.__module__ == name:
                _define(module, each)
    parsed = llvm.parse_assembly(str(module).replace("DebugDirectivesOnly", "LineTablesOnly"))
    parsed.verify()
    return optimise(parsed).as_bitcode()
