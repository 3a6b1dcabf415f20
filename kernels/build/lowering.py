"""Turns one typed function into LLVM's instructions. Numba does so for numbers and control flow, and this for the rest.

Every call, read or assignment that gives an `Owned` reference has a slot on the stack, which holds it until that is
evaluated again or the function ends, well or badly. So no source ever counts references by hand.
"""

import ctypes
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, lowering
from numba.core import ir as numba_ir

from ringcoll.kernels.build import values
from ringcoll.kernels.build.calls import RAISED
from ringcoll.kernels.build.errors import BuildError, place
from ringcoll.kernels.build.inference import Operation
from ringcoll.kernels.build.operations import get_attribute
from ringcoll.kernels.build.values import BORROWED, NONE, OBJECTS, OWNED, Constant, Value, form_of
from ringcoll.kernels.dialect.functions import CHECKED, Function, Static
from ringcoll.kernels.dialect.machine import I32, I64, POINTER, declare
from ringcoll.kernels.dialect.types import CType, Form
from ringcoll.kernels.layouts.words import Holdings

_BOXES = {types.int64: "PyLong_FromLong", types.float64: "PyFloat_FromDouble", values.TEXT: "PyUnicode_FromString"}


class Lowering(lowering.Lower):
    source: Function

    def pre_lower(self) -> None:
        self.debuginfo.mark_variable = lambda *_, **__: None  # the checked build has lines, but no variables
        super().pre_lower()
        self._held: list[Any] = []
        self._landings: dict[int, Any] = {}
        self.handler, self._has_failed = self.slot(I64), self.slot(cgutils.bool_t)
        self._failure = self.function.append_basic_block("failure")

    def post_lower(self) -> None:
        builder = self.builder
        builder.position_at_end(self._failure)
        builder.store(cgutils.true_bit, self._has_failed)
        unhandled = builder.append_basic_block("unhandled")
        jump = builder.switch(builder.load(self.handler), unhandled)
        for number, landing in self._landings.items():
            jump.add_case(I64(number), landing)
        builder.position_at_end(unhandled)
        returns = [each for each in self.function.blocks if isinstance(each.terminator, ir.Ret)]
        builder.ret(I32(RAISED))
        for ends in (returns, [unhandled]) if self._held else ():  # apart, so a return tests no error's slots
            self._release_at_exit(ends)
        super().post_lower()

    def _release_at_exit(self, ends: list[Any]) -> None:
        builder = self.builder
        leaving = builder.append_basic_block("leaving")
        builder.position_at_end(leaving)
        status = builder.phi(I32)
        for block in ends:
            status.add_incoming(block.instructions.pop().return_value, block)
            block.terminator = None
            with builder.goto_block(block):
                builder.branch(leaving)
        for slot in reversed(self._held):
            self._decref_object(builder.load(slot))
        builder.ret(status)

    @property
    def holds_references(self) -> bool:
        return bool(self._held)

    def _refuse(self, reason: str) -> BuildError:
        return BuildError(self.loc.filename, self.loc.line, reason)

    def _require_gil(self) -> None:
        if not self.source.may_raise:
            raise self._refuse(f"this needs the GIL, but {self.source.source.__name__} is @compiled and not @with_gil")

    def _apply(self, operation: Operation, operands: list[Any]) -> Any:
        result = operation.emit(self, *(self.loadvar(each.name) for each in operands))
        return self.context.get_dummy_value() if operation.return_type == types.none else result

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, numba_ir.SetAttr | numba_ir.SetItem):
            self.debuginfo.mark_location(self.builder, self.loc.line)
            index = [inst.index] if isinstance(inst, numba_ir.SetItem) else []
            self._apply(self.fndesc.calltypes[inst], [inst.target, *index, inst.value])
            return
        if isinstance(inst, numba_ir.Return) and self.fndesc.restype == OWNED:
            self._give_away(self.loadvar(inst.value.name))
        super().lower_inst(inst)

    def _give_away(self, value: Any) -> None:
        """The caller gets a reference. Most often it is the one that was last held, which then is not released."""
        builder, slot = self.builder, self._held[-1] if self._held else self.slot(POINTER)
        with builder.if_else(builder.icmp_unsigned("==", builder.load(slot), value)) as (same, other):
            with same:
                builder.store(POINTER(None), slot)
            with other:
                self.incref_object(value)

    def lower_assign(self, kind: Any, inst: Any) -> Any:
        source = inst.value
        if form_of(kind) in OBJECTS:
            self._require_gil()
        if isinstance(source, numba_ir.Global | numba_ir.Const) and isinstance(kind, Value | Constant):
            return self._constant(kind, source.value)
        if isinstance(source, numba_ir.Const) and isinstance(source.value, str):
            return self.context.get_constant_null(kind)  # its type carries it to `c_string`
        held, result = len(self._held), super().lower_assign(kind, inst)
        if inst.target.is_temp or len(self._held) > held or isinstance(source, numba_ir.Arg):
            return result
        given = self.typeof(source.name) if isinstance(source, numba_ir.Var) else kind
        return self.hold(self.incref_object(result)) if given == OWNED else result

    def _constant(self, kind: Any, value: Any) -> Any:
        if isinstance(value, Static):
            return self._static(value.kind)
        if form_of(kind) is Form.ENUM:
            return I64(int(value))
        return I64(int(value)).inttoptr(POINTER) if kind == values.ADDRESS else POINTER(None)

    def _static(self, record: Any) -> Any:
        name = f"static_{record.__name__}"
        if name not in self.module.globals:
            variable = ir.GlobalVariable(self.module, ir.ArrayType(I64, -(-ctypes.sizeof(record) // 8)), name)
            variable.linkage, variable.initializer = "weak", variable.value_type(None)
        return self.builder.bitcast(self.module.globals[name], POINTER)

    def lower_expr(self, kind: Any, expr: Any) -> Any:
        if expr.op == "getattr" and isinstance(owner := self.typeof(expr.value.name), Value | Constant):
            result, emit = get_attribute(owner, expr.attr)
            return self.context.cast(self.builder, emit(self, self.loadvar(expr.value.name)), result, kind)
        if expr.op == "cast" and (self.typeof(expr.value.name), kind) == (OWNED, BORROWED):
            raise self._refuse("this reference is released when the function returns, so return it as Owned")
        if not isinstance(operation := self.fndesc.calltypes.get(expr), Operation):
            return super().lower_expr(kind, expr)
        if expr.op == "call":
            is_pointer = form_of(self.typeof(expr.func.name)) is Form.FUNCTION
            operands = [*[expr.func] * is_pointer, *expr.args, *dict(expr.kws).values()]
        else:
            operands = [getattr(expr, name) for name in ("lhs", "rhs", "value", "index") if name in expr._kws]
        return self.context.cast(self.builder, self._apply(operation, operands), operation.return_type, kind)

    def slot(self, kind: Any, starts_at_zero: bool = True) -> Any:
        """Room on the stack, for as long as the function runs."""
        with self.builder.goto_entry_block():
            room = self.builder.alloca(kind)
            if starts_at_zero:
                self.builder.store(kind(None), room)
        return room

    def _count_reference(self, function: str, value: Any) -> None:
        with self.builder.if_then(cgutils.is_not_null(self.builder, value)):
            self.builder.call(declare(self.builder, function, ir.VoidType(), POINTER), [value])

    def incref_object(self, value: Any) -> Any:
        self._count_reference("Py_IncRef", value)
        return value

    def _decref_object(self, value: Any) -> None:
        self._count_reference("Py_DecRef", value)

    def _replace(self, slot: Any, value: Any) -> Any:
        before = self.builder.load(slot)
        self.builder.store(value, slot)
        self._decref_object(before)
        return before

    def hold(self, value: Any) -> Any:
        """Take a new reference over."""
        self._held.append(self.slot(POINTER))
        self._replace(self._held[-1], value)
        return value

    def read(self, kind: CType, address: Any, alias: str) -> Any:
        value = values.load(self.builder, kind, address, "" if kind.form is Form.OWNED else alias)
        return self.hold(self.incref_object(value)) if kind.form is Form.OWNED else value

    def write(self, kind: CType, address: Any, value: Any, given: Any, alias: str) -> None:
        builder, value = self.builder, self.context.cast(self.builder, value, given, values.numba_type(kind))
        if kind.form is not Form.OWNED:
            values.store(builder, kind, address, value, alias)
            return
        self._require_gil()
        before = self._replace(builder.bitcast(address, POINTER.as_pointer()), self.incref_object(value))
        if CHECKED:
            held, dropped = (builder.zext(cgutils.is_not_null(builder, each), I64) for each in (value, before))
            references = builder.bitcast(self._static(Holdings), I64.as_pointer())
            builder.atomic_rmw("add", references, builder.sub(held, dropped), "monotonic")

    def fail_if(self, condition: Any) -> None:
        """Go to the handler that protects this place, or else return. An exception is set."""
        self._require_gil()
        otherwise = self.builder.append_basic_block()
        self.builder.cbranch(condition, self._failure, otherwise).set_weights([1, 99])
        self.builder.position_at_end(otherwise)

    def landing(self, number: int) -> Any:
        self.builder.store(cgutils.false_bit, self._has_failed)
        self._landings[number] = self.builder.append_basic_block("landing")
        self.builder.branch(self._landings[number])
        self.builder.position_at_end(self._landings[number])
        return self.builder.load(self._has_failed)

    def _new_object(self, function: str, *arguments: Any) -> Any:
        made = self.builder.call(
            declare(self.builder, function, POINTER, *(each.type for each in arguments)), arguments
        )
        self.fail_if(cgutils.is_null(self.builder, made))
        return self.hold(made)

    def box(self, kind: Any, value: Any) -> Any:
        """A value as a Python object."""
        builder, kind = self.builder, types.unliteral(kind)
        if kind == NONE or form_of(kind) in OBJECTS:
            none = self.module.globals.get("_Py_NoneStruct") or ir.GlobalVariable(self.module, I64, "_Py_NoneStruct")
            return builder.select(cgutils.is_null(builder, value), builder.bitcast(none, POINTER), value)
        if kind == types.boolean:
            return self._new_object("PyBool_FromLong", builder.zext(value, I64))
        is_address = form_of(kind) in (Form.POINTER, Form.ADDRESS)
        return self._new_object(
            _BOXES.get(kind, "PyLong_FromLong"), builder.ptrtoint(value, I64) if is_address else value
        )

    def call_object(self, callee: Any, arguments: list[Any]) -> Any:
        vector = self.slot(ir.ArrayType(POINTER, len(arguments)), starts_at_zero=False)
        for index, argument in enumerate(arguments):
            self.builder.store(argument, cgutils.gep_inbounds(self.builder, vector, 0, index))
        first = self.builder.bitcast(vector, POINTER)
        return self._new_object("PyObject_Vectorcall", callee, first, I64(len(arguments)), POINTER(None))

    def c_string(self, text: str) -> Any:
        content = cgutils.make_bytearray(text.encode() + b"\0")
        constant = cgutils.global_constant(self.module, self.module.get_unique_name("string.text"), content)
        return self.builder.bitcast(constant, POINTER)

    def abort(self, message: str) -> None:
        builder, line = self.builder, f"ringcoll: {message}\n"
        builder.call(declare(builder, "write", I64, I32, POINTER, I64), [I32(2), self.c_string(line), I64(len(line))])
        builder.call(declare(builder, "abort", ir.VoidType()), [])

    def check(self, holds: Callable[[Any], Any], problem: str) -> None:
        """In the checked build, end the process unless this holds."""
        if CHECKED:
            with self.builder.if_then(self.builder.not_(holds(self.builder)), likely=False):
                self.abort(f"{place(self.loc.filename, self.loc.line)}: {problem}")
