"""The operations on the dialect's values. Each rule takes the operands' types, and gives the result's with its code.

A rule returns None for operands that are not its own, and Numba's rules for numbers then apply.
"""

import ctypes
import operator
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError

from ringcoll.kernels.build import syntax
from ringcoll.kernels.build.values import (
    ADDRESS,
    BORROWED,
    NONE,
    OBJECTS,
    OWNED,
    SPAN,
    TEXT,
    Constant,
    Value,
    converts,
    form_of,
    numba_type,
)
from ringcoll.kernels.dialect import builtins
from ringcoll.kernels.dialect.machine import I64, POINTER
from ringcoll.kernels.dialect.types import Address, CType, Form, item_type

Emit = Callable[..., Any]  # takes the `Lowering`, and then the operands' LLVM values
Typed = tuple[Any, Emit] | None
RULES: dict[Any, Callable[..., Typed]] = {}

_INT, _BOOL, _VOID = types.int64, types.boolean, types.none
_RELATIONS = {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}
_RELATIONS |= {operator.eq: "==", operator.ne: "!=", operator.is_: "==", operator.is_not: "!="}


def rule(*keys: Any) -> Callable[[Callable[..., Typed]], Callable[..., Typed]]:
    def register(function: Callable[..., Typed]) -> Callable[..., Typed]:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise TypingError(problem)


def _is_int(kind: Any) -> bool:
    return converts(kind, _INT)


def _record(kind: Any) -> Any:
    require(form_of(kind) is Form.POINTER, f"expected a record, not {kind}")
    return kind.detail


def _class(kind: Any) -> Any:
    return kind.value if isinstance(kind, Constant) else kind.typing_key


def _span(builder: Any, address: Any, length: Any) -> Any:
    return builder.insert_value(builder.insert_value(SPAN(ir.Undefined), address, 0), length, 1)


def _offset(builder: Any, span: Any, item: CType, index: Any) -> Any:
    return builder.gep(builder.extract_value(span, 0), [builder.mul(index, I64(ctypes.sizeof(item.storage)))])


def _truth(builder: Any, value: Any) -> Any:
    word = builder.extract_value(value, 1) if value.type == SPAN else value
    return builder.icmp_unsigned("!=", word, word.type(None))


@rule(bool, operator.truth, operator.not_)
def _truths(key: Any, kind: Any) -> Typed:
    if not isinstance(kind, Value):
        return None
    require(kind.form is not Form.ENUM, f"{kind} is an enum, so compare it with a member")
    if key is operator.not_:
        return _BOOL, lambda low, value: low.builder.not_(_truth(low.builder, value))
    return _BOOL, lambda low, value: _truth(low.builder, value)


@rule(*_RELATIONS)
def _compare(key: Any, left: Any, right: Any) -> Typed:
    if not (isinstance(left, Value) or isinstance(right, Value)):
        return None
    is_ordered = left == right == ADDRESS or _RELATIONS[key] in ("==", "!=")
    require(is_ordered and (converts(left, right) or converts(right, left)), f"cannot compare {left} with {right}")
    return _BOOL, lambda low, a, b: low.builder.icmp_unsigned(_RELATIONS[key], a, b)


@rule(operator.add, operator.iadd, operator.sub, operator.isub)
def _arithmetic(key: Any, left: Any, right: Any) -> Typed:
    if left != ADDRESS:
        return None
    adds = key in (operator.add, operator.iadd)
    if right == ADDRESS and not adds:
        return _INT, lambda low, a, b: low.builder.sub(low.builder.ptrtoint(a, I64), low.builder.ptrtoint(b, I64))
    require(types.unliteral(right) == _INT, f"cannot add {right} to an address")
    return ADDRESS, lambda low, address, offset: low.builder.gep(address, [offset if adds else low.builder.neg(offset)])


@rule(min, max)
def _extreme(key: Any, *kinds: Any) -> Typed:
    relation, plain = "<" if key is min else ">", set(map(types.unliteral, kinds))
    require(plain in ({_INT}, {types.float64}, {ADDRESS}), f"{key.__name__} takes operands of one type, not {kinds}")

    def emit(low: Any, *values: Any) -> Any:
        compare = low.builder.fcmp_ordered if plain == {types.float64} else low.builder.icmp_signed
        return reduce(lambda best, value: low.builder.select(compare(relation, value, best), value, best), values)

    return next(iter(plain)), emit


@rule(int, float)
def _as_number(key: Any, kind: Any) -> Typed:
    if key is int and kind == ADDRESS:
        return _INT, lambda low, address: low.builder.ptrtoint(address, I64)
    require(converts(kind, types.float64) or _is_int(kind), f"{key.__name__} takes a number, not {kind}")
    result = _INT if key is int else types.float64
    return result, lambda low, value: low.context.cast(low.builder, value, kind, result)


@rule(Address)
def _as_address(key: Any, kind: Any) -> Typed:
    require(types.unliteral(kind) == _INT, f"an address is made of an int, not of {kind}")
    return ADDRESS, lambda low, number: low.builder.inttoptr(number, POINTER)


@rule(len)
def _length(key: Any, kind: Any) -> Typed:
    require(form_of(kind) is Form.SPAN, f"{kind} has no length")
    return _INT, lambda low, span: low.builder.extract_value(span, 1)


def _alias_of(item: CType) -> str:
    """A span of objects may be a view of a record's fields."""
    return "" if item.form in OBJECTS else item.form.name


def _item_address(low: Any, item: CType, span: Any, index: Any) -> Any:
    low.check(lambda b: b.icmp_unsigned("<", index, b.extract_value(span, 1)), "an index is out of bounds")
    return _offset(low.builder, span, item, index)


@rule(operator.getitem)
def _get_item(key: Any, kind: Any, index: Any) -> Typed:
    if form_of(kind) is not Form.SPAN:
        return None
    require(types.unliteral(index) == _INT, f"an index must be an int, not {index}")
    item = kind.detail
    return numba_type(item), lambda low, span, at: low.read(item, _item_address(low, item, span, at), _alias_of(item))


def _require_storable(kind: CType, value: Any, name: str) -> None:
    require(kind.form is not Form.EMBEDDED, f"{name} is a record itself; copy to it with assign()")
    require(converts(value, numba_type(kind)), f"cannot store {value} in {name}, which is {numba_type(kind)}")
    require((value, kind.form) != (OWNED, Form.BORROWED), f"{name} is borrowed, and would outlive this reference")


@rule(operator.setitem)
def _set_item(key: Any, kind: Any, index: Any, value: Any) -> Typed:
    require(form_of(kind) is Form.SPAN and types.unliteral(index) == _INT, f"cannot set {kind}[{index}]")
    item = kind.detail
    _require_storable(item, value, f"an item of {kind}")
    return _VOID, lambda low, span, at, new: low.write(
        item, _item_address(low, item, span, at), new, value, _alias_of(item)
    )


@rule(syntax.part)
def _part(key: Any, kind: Any, start: Any, stop: Any) -> Typed:
    require(form_of(kind) is Form.SPAN and _is_int(start) and _is_int(stop), f"cannot slice {kind}")

    def emit(low: Any, span: Any, first: Any, end: Any) -> Any:
        low.check(lambda b: b.icmp_unsigned("<=", first, end), "a slice ends before it starts")
        low.check(lambda b: b.icmp_unsigned("<=", end, b.extract_value(span, 1)), "a slice is out of bounds")
        return _span(low.builder, _offset(low.builder, span, kind.detail, first), low.builder.sub(end, first))

    return kind, emit


def _field(kind: Any, name: str) -> tuple[int, CType]:
    require(name in _record(kind).c_fields, f"{kind} has no field {name!r}")
    return kind.detail.c_fields[name]


def _field_address(low: Any, record: Any, offset: int) -> Any:
    low.check(lambda b: _truth(b, record), "a pointer is null")
    return low.builder.gep(record, [I64(offset)])


def get_attribute(kind: Any, name: str) -> tuple[Any, Emit]:
    if isinstance(kind, Constant):
        require(name in getattr(kind.value, "__members__", ()), f"{kind} has no member {name!r}")
        return Value(Form.ENUM, kind.value), lambda low, _: I64(int(kind.value[name]))
    if (kind.form, name) == (Form.ENUM, "value"):
        return _INT, lambda low, member: member
    if (kind.form, name) == (Form.SPAN, "address"):
        return ADDRESS, lambda low, span: low.builder.extract_value(span, 0)
    offset, field = _field(kind, name)
    return numba_type(field), lambda low, record: low.read(field, _field_address(low, record, offset), f"{kind}.{name}")


def set_attribute(kind: Any, name: str, value: Any) -> tuple[Any, Emit]:
    offset, field = _field(kind, name)
    _require_storable(field, value, f"{kind}.{name}")
    return _VOID, lambda low, record, new: low.write(
        field, _field_address(low, record, offset), new, value, f"{kind}.{name}"
    )


def enum_member(kind: type[IntEnum], number: Any) -> Typed:
    require(_is_int(number), f"a member of {kind.__name__} is made of an int, not of {number}")
    return Value(Form.ENUM, kind), lambda low, value: value


@rule(builtins.view)
def _view(key: Any, kind: Any, address: Any) -> Typed:
    require(address == ADDRESS, f"only an address can be viewed as a record, and this is {address}")
    return Value(Form.POINTER, _class(kind)), lambda low, _, value: value


@rule(builtins.rows)
def _rows(key: Any, kind: Any, address: Any, length: Any) -> Typed:
    require(address == ADDRESS and _is_int(length), f"rows takes an address and a length, not {address} and {length}")
    return Value(Form.SPAN, item_type(_class(kind))), lambda low, _, start, count: _span(low.builder, start, count)


@rule(builtins.address_of)
def _address_of(key: Any, kind: Any) -> Typed:
    _record(kind)
    return ADDRESS, lambda low, record: record


def _zeroed_stack(low: Any, size: int) -> Any:
    room = low.builder.bitcast(low.slot(ir.ArrayType(I64, -(-size // 8)), starts_at_zero=False), POINTER)
    cgutils.memset(low.builder, room, I64(size), 0)
    return room


@rule(builtins.on_stack)
def _on_stack(key: Any, kind: Any) -> Typed:
    return Value(Form.POINTER, _class(kind)), lambda low, _: _zeroed_stack(low, ctypes.sizeof(_class(kind)))


@rule(builtins.rows_on_stack)
def _rows_on_stack(key: Any, kind: Any, length: Any) -> Typed:
    require(isinstance(length, types.IntegerLiteral), "a span on the stack must have a constant length")
    item = item_type(_class(kind))
    size = ctypes.sizeof(item.storage) * length.literal_value
    return Value(Form.SPAN, item), lambda low, _, count: _span(low.builder, _zeroed_stack(low, size), count)


def _owned_fields(record: Any, start: int = 0) -> Iterator[tuple[int, CType]]:
    for offset, field in record.c_fields.values():
        if field.form is Form.OWNED:
            yield start + offset, field
        elif field.form is Form.EMBEDDED:
            yield from _owned_fields(field.record, start + offset)


@rule(builtins.clear)
def _clear(key: Any, kind: Any) -> Typed:
    size = ctypes.sizeof(_record(kind))
    return _VOID, lambda low, record: cgutils.memset(low.builder, record, I64(size), 0)


@rule(builtins.assign)
def _assign(key: Any, target: Any, source: Any) -> Typed:
    require(target == source and not any(_owned_fields(_record(target))), f"cannot copy {source} to {target}")
    return _VOID, lambda low, to, at: cgutils.raw_memcpy(low.builder, to, at, I64(ctypes.sizeof(target.detail)), 1)


@rule(builtins.release_references)
def _release_references(key: Any, kind: Any) -> Typed:
    fields = list(_owned_fields(_record(kind)))

    def emit(low: Any, record: Any) -> None:
        for offset, field in fields:
            low.write(field, low.builder.gep(record, [I64(offset)]), POINTER(None), NONE, "")

    return _VOID, emit


@rule(builtins.own, builtins.adopt)
def _own(key: Any, kind: Any) -> Typed:
    require(form_of(kind) in OBJECTS, f"{key.__name__} takes a Python object, not {kind}")
    return OWNED, lambda low, value: value if key is builtins.own else low.hold(value)


@rule(builtins.call)
def _call(key: Any, function: Any, *kinds: Any) -> Typed:
    require(converts(function, BORROWED), f"call takes a Python object, not {function}")
    return OWNED, lambda low, callee, *values: low.call_object(callee, list(map(low.box, kinds, values)))


RULES[syntax.null] = lambda key: (NONE, lambda low: POINTER(None))
RULES[syntax.c_string] = lambda key, text: (TEXT, lambda low, _: low.c_string(text.literal_value))
RULES[syntax.lands] = lambda key, number: (_BOOL, lambda low, _: low.landing(number.literal_value))
RULES[syntax.protect] = lambda key, number: (_VOID, lambda low, value: low.builder.store(value, low.handler))
RULES[syntax.fail] = lambda key: (_VOID, lambda low: low.fail_if(cgutils.true_bit))
RULES[syntax.abort] = lambda key, text: (_VOID, lambda low, _: low.abort(text.literal_value))
