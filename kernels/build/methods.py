"""CPython does not tell a C method which one it is. So each gets a function that gives its entry an `Invocation`."""

from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from ringcoll.kernels.build.objects import keep_frame, new_module
from ringcoll.kernels.dialect.functions import CHECKED
from ringcoll.kernels.dialect.machine import I32, I64, POINTER
from ringcoll.kernels.layouts.python import MOST_METHODS, Method

_VECTORCALL = [POINTER, POINTER, I64, POINTER]  # the fields of an `Invocation` after its method


def trampolines() -> Any:
    """`method_N` calls the entry of the `Method` that `method_records[N]` points to."""
    module, entry_type = new_module(), ir.FunctionType(POINTER, [POINTER]).as_pointer()
    records = ir.GlobalVariable(module, ir.ArrayType(POINTER, MOST_METHODS), "method_records")
    records.initializer = records.value_type(None)
    enter = ir.Function(module, ir.FunctionType(POINTER, [*_VECTORCALL, POINTER]), "enter_method")
    enter.attributes.add("noinline")
    builder, (*vectorcall, method) = ir.IRBuilder(enter.append_basic_block()), enter.args
    fields = ir.LiteralStructType([POINTER, *_VECTORCALL])
    invocation = builder.alloca(fields)
    for index, value in enumerate([method, *vectorcall]):
        builder.store(value, builder.gep(invocation, [I32(0), I32(index)]))
    entry = builder.load(
        builder.bitcast(builder.gep(method, [I64(Method.c_fields["entry"][0])]), entry_type.as_pointer())
    )
    builder.ret(builder.call(entry, [builder.bitcast(invocation, POINTER)]))
    for index in range(MOST_METHODS):
        function = ir.Function(module, ir.FunctionType(POINTER, _VECTORCALL), f"method_{index}")
        builder = ir.IRBuilder(function.append_basic_block())
        record = builder.load(builder.gep(records, [I64(0), I64(index)]))
        builder.ret(builder.call(enter, [*function.args, record], tail=True))
    for function in module.functions if CHECKED else ():
        keep_frame(function)
    return llvm.parse_assembly(str(module))
