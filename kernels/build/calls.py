"""Calls of declared functions and of function pointers, checked against their signatures."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ringcoll.kernels.build.operations import Typed, require
from ringcoll.kernels.build.values import (
    BORROWED,
    OBJECTS,
    TEXT,
    Constant,
    converts,
    from_c,
    llvm_type,
    numba_type,
    result_type,
    signature_of,
    to_c,
)
from ringcoll.kernels.dialect.functions import Function
from ringcoll.kernels.dialect.machine import POINTER, declare
from ringcoll.kernels.dialect.types import CType, Form

RAISED = -1  # the status of a compiled function that has raised


def _c_signature(parameters: Any, result: CType) -> Any:
    return ir.FunctionType(llvm_type(result), list(map(llvm_type, parameters)))


def declare_entry(module: Any, function: Function) -> Any:
    """The function that C calls."""
    (parameters, result), name = signature_of(function), function.source.__name__
    return module.globals.get(name) or ir.Function(module, _c_signature(parameters.values(), result), name)


def call_compiled(context: Any, builder: Any, function: Function, values: list[Any]) -> tuple[Any, Any]:
    """Call by Numba's convention. Returns whether it raised, and its result."""
    kinds, result = list(map(numba_type, signature_of(function)[0].values())), result_type(function)
    prototype = context.call_conv.get_function_type(result, kinds)
    callee = cgutils.get_or_insert_function(builder.module, prototype, function.symbol)
    status, value = context.call_conv.call_function(builder, callee, result, kinds, values)
    return builder.icmp_signed("==", status.code, status.code.type(RAISED)), value


def _fits(given: Any, parameter: CType) -> bool:
    if isinstance(given, Constant) and isinstance(given.value, Function) and parameter.form is Form.FUNCTION:
        parameters, result = signature_of(given.value)
        return given.value.is_entry and (tuple(parameters.values()), result) == parameter.detail
    return converts(given, numba_type(parameter)) or (given, numba_type(parameter)) == (TEXT, BORROWED)


def _passed(low: Any, given: Any, parameter: CType, value: Any) -> Any:
    if isinstance(given, Constant):
        return low.builder.bitcast(declare_entry(low.module, given.value), POINTER)
    if (given, parameter.form) == (TEXT, Form.BORROWED):
        return low.box(given, value)
    if parameter.form in (Form.POINTER, *OBJECTS) and not parameter.is_optional:
        low.check(lambda builder: cgutils.is_not_null(builder, value), "an argument is null")
    return low.context.cast(low.builder, value, given, numba_type(parameter))


def _call_c(low: Any, callee: Any, parameters: Any, result: CType, values: list[Any], may_raise: bool) -> Any:
    builder = low.builder
    for parameter, value in zip(parameters, values):
        if parameter.form is Form.OWNED:
            low.incref_object(value)
    value = builder.call(callee, [to_c(builder, kind, each) for kind, each in zip(parameters, values)])
    if result.form is Form.VOID:
        return None
    if may_raise:
        is_suspect = builder.icmp_signed("==", value, value.type(-1 if result.form is Form.INT else None))
        if result.form is Form.INT or result.is_optional:  # that may be an answer too
            with builder.if_then(is_suspect, likely=False):
                low.fail_if(cgutils.is_not_null(builder, builder.call(declare(builder, "PyErr_Occurred", POINTER), [])))
        else:
            low.fail_if(is_suspect)
    return low.hold(value) if result.form is Form.OWNED else from_c(builder, result, value)


def function_call(function: Function, kinds: list[Any], keywords: dict[str, Any]) -> Typed:
    """The values come as the kinds do: those by position, and then those by keyword."""
    (parameters, result), name = signature_of(function), function.source.__name__
    names = [*list(parameters)[: len(kinds)], *keywords]
    count = len(kinds) + len(keywords)
    require(count == len(parameters) and set(names) == set(parameters), f"{name} takes ({', '.join(parameters)})")
    given = dict(zip(names, [*kinds, *keywords.values()]))
    for each, parameter in parameters.items():
        require(_fits(given[each], parameter), f"{name} takes {numba_type(parameter)} as {each}, not {given[each]}")

    def emit(low: Any, *values: Any) -> Any:
        by_name = dict(zip(names, values))
        passed = [_passed(low, given[each], parameter, by_name[each]) for each, parameter in parameters.items()]
        if function.emit:
            return function.emit(low.builder, *passed)
        if not function.has_body:
            return _call_c(
                low, declare_entry(low.module, function), parameters.values(), result, passed, function.may_raise
            )
        raised, value = call_compiled(low.context, low.builder, function, passed)
        if function.may_raise:
            low.fail_if(raised)
        return low.hold(value) if getattr(result, "form", None) is Form.OWNED else value

    return result_type(function), emit


def pointer_call(pointer: Any, kinds: list[Any]) -> Typed:
    """The values start with the pointer."""
    parameters, result = pointer.detail
    expected = ", ".join(str(numba_type(each)) for each in parameters)
    require(len(kinds) == len(parameters) and all(map(_fits, kinds, parameters)), f"this function takes ({expected})")

    def emit(low: Any, address: Any, *values: Any) -> Any:
        callee = low.builder.bitcast(address, _c_signature(parameters, result).as_pointer())
        passed = [_passed(low, *each) for each in zip(kinds, parameters, values)]
        return _call_c(low, callee, parameters, result, passed, may_raise=False)

    return numba_type(result), emit
