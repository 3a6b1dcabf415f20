"""The Numba type of each C type, and how its values pass to and from memory."""

import ctypes
import inspect
from functools import cache
from typing import Any, get_args, get_origin

from llvmlite import ir
from numba import types
from numba.extending import lower_cast, models, register_model

from ringcoll.kernels.dialect.functions import Function
from ringcoll.kernels.dialect.machine import I64, POINTER
from ringcoll.kernels.dialect.types import CType, Form, c_type

SPAN = ir.LiteralStructType([POINTER, I64])
OBJECTS = (Form.BORROWED, Form.OWNED)


class Value(types.Type):
    """A value of one of the C types that Numba lacks. Null has no form."""

    def __init__(self, form: Form | None, detail: Any = None) -> None:
        self.form, self.detail = form, detail
        item = getattr(detail.detail, "__name__", detail.form.name.lower()) if form is Form.SPAN else ""
        plain = form.name.title() if form else "None"
        super().__init__(f"Span[{item}]" if item else getattr(detail, "__name__", plain))

    @property
    def key(self) -> Any:
        return self.form, self.detail


class Constant(types.Type):
    """A function or a class, which exists only while code is compiled."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(getattr(getattr(value, "source", value), "__name__", "constant"))

    @property
    def key(self) -> Any:
        return self.value


@register_model(Value)
class _ValueModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Value) -> None:
        super().__init__(manager, kind, {Form.ENUM: I64, Form.SPAN: SPAN}.get(kind.form, POINTER))  # type: ignore[arg-type]


register_model(Constant)(models.OpaqueModel)
lower_cast(Value, Value)(lambda context, builder, source, target, value: value)

NONE, ADDRESS, TEXT = Value(None), Value(Form.ADDRESS), Value(Form.TEXT)
BORROWED, OWNED = Value(Form.BORROWED), Value(Form.OWNED)
_NUMBERS = {Form.VOID: types.none, Form.INT: types.int64, Form.BOOL: types.boolean, Form.FLOAT: types.float64}


def form_of(kind: Any) -> Form | None:
    return kind.form if isinstance(kind, Value) else None


def numba_type(kind: CType) -> Any:
    """The type of a value that is read from a field, or passed. An embedded record is read as a pointer to it."""
    if kind.form in (Form.POINTER, Form.EMBEDDED):
        return Value(Form.POINTER, kind.record)
    return _NUMBERS.get(kind.form) or Value(kind.form, kind.detail)


@cache
def signature_of(function: Function) -> tuple[dict[str, CType], Any]:
    """Its parameters, and its result, which is a C type or a list of them."""
    notes = inspect.get_annotations(function.source)
    names, result = inspect.signature(function.source).parameters, notes.get("return")
    if missing := [name for name in (*names, "return") if name not in notes]:
        raise TypeError(f"{function.source.__name__} lacks an annotation for {missing[0]}")
    results = list(map(c_type, get_args(result))) if get_origin(result) is tuple else c_type(result)
    return {name: c_type(notes[name]) for name in names}, results


def result_type(function: Function) -> Any:
    result = signature_of(function)[1]
    return types.Tuple(list(map(numba_type, result))) if isinstance(result, list) else numba_type(result)


def converts(source: Any, target: Any) -> bool:
    """Whether a value may be passed, returned or stored as another type."""
    source = types.unliteral(source)
    if source == target or (source, target) in ((OWNED, BORROWED), (types.boolean, types.int64)):
        return True
    if source == NONE:
        return form_of(target) in (Form.POINTER, Form.FUNCTION, *OBJECTS)
    return (source, target) == (types.int64, types.float64)


def llvm_type(kind: CType) -> Any:
    """As C has it, in memory and in calls."""
    if kind.form in (Form.INT, Form.BOOL, Form.ENUM):
        return ir.IntType(8 * ctypes.sizeof(kind.storage))
    return {Form.VOID: ir.VoidType(), Form.FLOAT: ir.DoubleType(), Form.SPAN: SPAN}.get(kind.form, POINTER)


def from_c(builder: Any, kind: CType, value: Any) -> Any:
    if kind.form is Form.BOOL:
        return builder.icmp_unsigned("!=", value, value.type(0))
    if kind.form in (Form.INT, Form.ENUM) and value.type.width < 64:
        return (builder.sext if kind.storage(-1).value < 0 else builder.zext)(value, I64)
    return value


def to_c(builder: Any, kind: CType, value: Any) -> Any:
    if kind.form is Form.BOOL:
        return builder.zext(value, llvm_type(kind))
    return builder.trunc(value, llvm_type(kind)) if kind.form in (Form.INT, Form.ENUM) else value


def _set_alias(access: Any, name: str) -> Any:
    """Tell LLVM that accesses under different names never touch the same memory. One with no name may touch any."""
    if name:
        module = access.module
        kind = module.add_metadata([name, module.add_metadata(["ringcoll"]), I64(0)])
        access.set_metadata("tbaa", module.add_metadata([kind, kind, I64(0)]))
    return access


def load(builder: Any, kind: CType, address: Any, alias: str) -> Any:
    if kind.form is Form.EMBEDDED:
        return address
    pointer = builder.bitcast(address, llvm_type(kind).as_pointer())
    value = builder.load_atomic(pointer, "acquire", 8) if kind.is_atomic else _set_alias(builder.load(pointer), alias)
    return from_c(builder, kind, value)


def store(builder: Any, kind: CType, address: Any, value: Any, alias: str) -> None:
    pointer, stored = builder.bitcast(address, llvm_type(kind).as_pointer()), to_c(builder, kind, value)
    if kind.is_atomic:
        builder.store_atomic(stored, pointer, "release", 8)
    else:
        _set_alias(builder.store(stored, pointer), alias)
