"""Numba's type inference, with the dialect's rules before its own."""

import operator
from enum import IntEnum
from types import UnionType
from typing import Annotated, Any, get_origin

from numba import types
from numba.core import typing
from numba.core.errors import TypingError

from ringcoll.kernels.build import calls, operations, syntax
from ringcoll.kernels.build.values import ADDRESS, Constant, Value, converts, form_of
from ringcoll.kernels.dialect.functions import Function, Static
from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import Address, Borrowed, Form


class Operation(typing.Signature):
    """The signature of one of the dialect's own operations, with its code."""

    def __init__(self, result: Any, operands: Any, emit: operations.Emit) -> None:
        super().__init__(result, tuple(operands), None)
        self.emit = emit


def _is_own(*kinds: Any) -> bool:
    return any(isinstance(kind, Value | Constant) for kind in kinds)


class Inference(typing.Context):
    """`result` is the type that the function being compiled returns."""

    result: Any = types.none

    def __init__(self) -> None:
        super().__init__()
        self._numeric: dict[Any, Any] = {}  # Numba tries every overload that it has, for each operator that it meets

    def resolve_value_type(self, value: Any) -> Any:
        if isinstance(value, Static):
            return Value(Form.POINTER, value.kind)
        if isinstance(value, IntEnum):
            return Value(Form.ENUM, type(value))
        if isinstance(value, Address):
            return ADDRESS
        if isinstance(value, UnionType) or get_origin(value) is Annotated:  # a span's item
            return Constant(value)
        is_class = isinstance(value, type) and issubclass(value, Record | IntEnum | Address | Borrowed)
        is_builtin = getattr(value, "__module__", "").startswith("ringcoll.") and callable(value)
        if (
            is_class
            or isinstance(value, Function)
            or (is_builtin and (value in operations.RULES or value is syntax.zero))
        ):
            return Constant(value)
        return super().resolve_value_type(value)

    def _own_call(self, callee: Any, kinds: Any, keywords: Any) -> operations.Typed:
        key = callee.value if isinstance(callee, Constant) else getattr(callee, "typing_key", callee)
        if isinstance(key, Function):
            return calls.function_call(key, kinds, keywords)
        if form_of(callee) is Form.FUNCTION:
            return calls.pointer_call(callee, kinds)
        if key is syntax.zero:
            result = self.result
            return result, lambda low: low.context.get_constant_null(result)
        if isinstance(key, type) and issubclass(key, IntEnum):
            return operations.enum_member(key, *kinds)
        return operations.RULES[key](key, *kinds) if key in operations.RULES else None

    def resolve_function_type(self, callee: Any, kinds: Any, keywords: Any) -> Any:
        if typed := self._own_call(callee, list(kinds), dict(keywords)):
            return Operation(typed[0], [*kinds, *dict(keywords).values()], typed[1])
        if _is_own(callee, *kinds) and not isinstance(callee, str):
            name = getattr(getattr(callee, "typing_key", callee), "__name__", callee)
            raise TypingError(f"{name} does not apply to {', '.join(map(str, kinds))}")
        if (key := (callee, tuple(kinds))) not in self._numeric:
            self._numeric[key] = super().resolve_function_type(callee, kinds, keywords)
        return self._numeric[key]

    def resolve_getattr(self, kind: Any, name: str) -> Any:
        return operations.get_attribute(kind, name)[0] if _is_own(kind) else super().resolve_getattr(kind, name)

    def resolve_setattr(self, kind: Any, name: str, value: Any) -> Any:
        result, emit = operations.set_attribute(kind, name, value)
        return Operation(result, (kind, value), emit)

    def resolve_setitem(self, kind: Any, index: Any, value: Any) -> Any:
        return self.resolve_function_type(operator.setitem, (kind, index, value), {})

    def can_convert(self, fromty: Any, toty: Any) -> Any:
        if _is_own(fromty, toty):
            return typing.context.Conversion.safe if converts(fromty, toty) else None
        return super().can_convert(fromty, toty)

    def unify_pairs(self, first: Any, second: Any) -> Any:
        if first != second and _is_own(first, second) and types.undefined not in (first, second):
            return second if converts(first, second) else first if converts(second, first) else None
        return super().unify_pairs(first, second)
