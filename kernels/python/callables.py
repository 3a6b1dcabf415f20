"""Makes Python callables of the compiled entries. Unlike the rest of this folder, it runs in the interpreter."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from itertools import count
from types import MethodType
from typing import Any

from ringcoll.kernels.cache import symbol
from ringcoll.kernels.dialect.records import Record, address_in_python, pack
from ringcoll.kernels.layouts.collectives import TRAITS, Collective
from ringcoll.kernels.layouts.python import MOST_METHODS, Arguments, Method

_METH_KEYWORDS, _METH_FASTCALL = 0x2, 0x80

_numbers = count()


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def forever(value: Any) -> Any:
    """An object that is now never freed, not even while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def fill_forever(record: Record, **objects: object) -> None:
    """Set the fields of a static record."""
    for name, value in objects.items():
        assert name in record.c_fields, name
        setattr(record, name, forever(value))


@cache
def _constructor(name: str, arguments: int) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * arguments)((name, ctypes.pythonapi))


def _define(name: str, documentation: str, record: Method) -> int:
    number = next(_numbers)
    assert number < MOST_METHODS
    ctypes.c_int64.from_address(symbol("method_records") + 8 * number).value = address_in_python(forever(record))
    definition = _MethodDefinition(
        name.encode(), symbol(f"method_{number}"), _METH_FASTCALL | _METH_KEYWORDS, documentation.encode()
    )
    return ctypes.addressof(forever(definition))


def _traits(kind: Collective | None) -> dict[str, Any]:
    return {} if kind is None else {"traits": TRAITS[kind], "name": kind}


@cache
def _function(entry: str, kind: Collective | None) -> int:
    return _define(entry, "", pack(Method, entry=symbol(entry), label=kind and kind.label, **_traits(kind)))


def compiled_function(entry: str, owner: object = None, kind: Collective | None = None) -> Any:
    """A built-in function that is bound to `owner`. It checks nothing about its arguments."""
    return _constructor("PyCFunction_NewEx", 3)(_function(entry, kind), id(owner), None)


def _literal(default: object) -> str:
    return repr(default) if isinstance(default, str | int | None) else "..."


def _words(values: list[int]) -> bytes:
    return bytes((ctypes.c_int64 * len(values))(*values))


def _place_of(field: str) -> int:
    assert field in Arguments.c_fields, f"the parameter {field} needs a field of that name in layouts.python.Arguments"
    return Arguments.c_fields[field][0] // 8


def compiled_method(
    owner: type,
    function: Callable[..., Any],
    entry: str,
    kind: Collective | None = None,
    field_of: Callable[[str], str | None] = lambda name: None,
    **fields: Any,
) -> Any:
    """A method of `owner` that has the name, signature and documentation of `function`, and runs `entry` instead.

    `field_of` names the field of `Arguments` in which the entry finds a parameter's value.
    """
    is_bound = isinstance(function, MethodType)
    plain = function.__func__ if isinstance(function, MethodType) else function
    declared: Any = getattr(plain, "__wrapped__", plain)
    code, defaults = declared.__code__, declared.__defaults__ or ()  # `inspect` would take a tenth of the start-up
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    positional = names[: code.co_argcount - 1]
    optional = dict(zip(reversed(positional), reversed(defaults))) | (declared.__kwdefaults__ or {})
    placed = {name: _place_of(field) for name in names if (field := field_of(name))}
    record = pack(
        Method,
        entry=symbol(entry),
        function=plain,
        label=function.__name__,
        names=_words([id(forever(sys.intern(name))) for name in placed]),
        places=_words(list(placed.values())),
        positional_count=len(placed.keys() & positional),
        required=sum(1 << place for name, place in placed.items() if name not in optional),
        **_traits(kind) | fields,
    )
    # A built-in's signature is the first line of its documentation, and can hold only literals.
    listed = [f"{name}={_literal(optional[name])}" if name in optional else name for name in names]
    listed[len(positional) : len(positional)] = ["*"] * bool(code.co_kwonlyargcount)
    documentation = f"{function.__name__}({', '.join(['$self', *listed])})\n--\n\n{function.__doc__ or ''}"
    maker = _constructor("PyDescr_NewClassMethod" if is_bound else "PyDescr_NewMethod", 2)
    return maker(id(owner), _define(function.__name__, documentation, record))
