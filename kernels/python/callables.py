"""Makes Python callables of the compiled entries."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from types import MethodType
from typing import Any

from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.python import METHODS, Method

_METH_KEYWORDS, _METH_FASTCALL = 0x2, 0x80

_numbers = count()


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef, which is part of its stable ABI."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def forever(value: Any) -> int:
    """The address of an object that is now never freed, not even while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return id(value)


def lasting_words(values: Sequence[int]) -> int:
    array = (ctypes.c_int64 * len(values))(*values)
    forever(array)
    return ctypes.addressof(array)


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


@cache
def _constructor(name: str, arguments: int) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * arguments)((name, ctypes.pythonapi))


def _construct(name: str, *arguments: int | None) -> Any:
    return _constructor(name, len(arguments))(*arguments)


def _define(name: str, documentation: str, record: Method) -> int:
    number = next(_numbers)
    assert number < METHODS
    ctypes.memmove(address_of(f"method_{number}_record"), bytes(record), ctypes.sizeof(record))
    address, flags = address_of(f"method_{number}"), _METH_FASTCALL | _METH_KEYWORDS
    definition = _MethodDefinition(name.encode(), address, flags, documentation.encode())
    forever(definition)
    return ctypes.addressof(definition)


def compiled_function(entry: str, kind: int = 0) -> Callable[..., Any]:
    """It checks nothing about its arguments."""
    record = Method(address_of(entry), kind, 0, 0, 0, 0, 0, 0)
    return _construct("PyCFunction_NewEx", _define(entry, "", record), None, None)


def _literal(default: object) -> str:
    return repr(default) if isinstance(default, str | int | None) else "..."


def compiled_method(
    owner: type,
    function: Callable[..., Any],
    entry: str,
    kind: int,
    place_of: Callable[[str], int | None] = lambda name: None,
    **fields: int,
) -> Any:
    """A method of `owner` that has the name, signature and documentation of `function`, and runs `entry` instead.

    The entry finds each argument at the place that `place_of` gives for its parameter.
    """
    is_bound = isinstance(function, MethodType)
    plain = function.__func__ if isinstance(function, MethodType) else function
    declared: Any = getattr(plain, "__wrapped__", plain)
    code, defaults = declared.__code__, declared.__defaults__ or ()  # `inspect` would take a tenth of the start-up
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    positional = names[: code.co_argcount - 1]
    optional = dict(zip(reversed(positional), reversed(defaults))) | (declared.__kwdefaults__ or {})
    placed = {name: place for name in names if (place := place_of(name)) is not None}
    record = Method(
        address_of(entry),
        kind,
        function=forever(plain),
        names=lasting_words([forever(sys.intern(name)) for name in placed]),
        places=lasting_words(list(placed.values())),
        parameter_count=len(placed),
        positional_count=len(placed.keys() & positional),
        required=sum(1 << place for name, place in placed.items() if name not in optional),
        **fields,
    )
    # A built-in's signature is the first line of its documentation, and can hold only literals.
    listed = [f"{name}={_literal(optional[name])}" if name in optional else name for name in names]
    listed[len(positional) : len(positional)] = ["*"] * bool(code.co_kwonlyargcount)
    documentation = f"{function.__name__}({', '.join(['$self', *listed])})\n--\n\n{function.__doc__ or ''}"
    maker = "PyDescr_NewClassMethod" if is_bound else "PyDescr_NewMethod"
    return _construct(maker, id(owner), _define(function.__name__, documentation, record))
