"""Makes Python callables of the functions in `entries.py`."""

import ctypes
import inspect
import sys
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

from ringcoll.errors import RingcollError
from ringcoll.kernels.cache import address_of
from ringcoll.kernels.layouts.state import METHODS, Method

_METH_KEYWORDS, _METH_FASTCALL = 0x2, 0x80

_numbers = count()
_permanent: list[object] = []  # what built-ins point to


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _construct(name: str, *arguments: int | None) -> Any:
    if object.__basicsize__ != 16:  # the entries read object headers, and count on the interpreter's lock
        raise RingcollError("ringcoll needs a standard 64-bit build of CPython, not a free-threaded or 32-bit one")
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * len(arguments))
    return prototype((name, ctypes.pythonapi))(*arguments)


@cache
def _definition(symbol: str) -> _MethodDefinition:
    definition = _MethodDefinition(symbol.encode(), address_of(symbol), _METH_FASTCALL, None)
    _permanent.append(definition)  # the cache keeps only one, if two threads get here
    return definition


def entry(symbol: str, state_address: int) -> Callable[..., Any]:
    """A built-in function that is bound to one state."""
    return _construct("PyCFunction_NewEx", ctypes.addressof(_definition(symbol)), id(state_address), None)


def _documentation(function: Callable[..., Any]) -> str:
    """In the form that gives a built-in its signature, which can hold only literals."""
    _, *parameters = (
        each.replace(annotation=each.empty, default=each.default if _is_literal(each.default) else ...)
        for each in inspect.signature(function).parameters.values()
    )
    listed = str(inspect.Signature(parameters))[1:].replace("=Ellipsis", "=...")
    return f"{function.__name__}($self, {listed}\n--\n\n{inspect.getdoc(function) or ''}"


def _is_literal(default: object) -> bool:
    return default is inspect.Parameter.empty or isinstance(default, str | int | None)


def compiled_method(
    kind: type, function: Callable[..., Any], learner: Callable[..., Any], buffers: tuple[str, ...], positional: int
) -> Any:
    """A method for a class whose one slot holds the state. `Method` describes the arguments."""
    number, names = next(_numbers), [sys.intern(name) for name in buffers]
    assert kind.__base__ and number < METHODS
    record = Method(kind.__base__.__basicsize__, id(function), id(learner), positional, *map(id, names))
    ctypes.memmove(address_of(f"method_{number}_record"), bytes(record), ctypes.sizeof(record))
    address, flags = address_of(f"method_{number}"), _METH_FASTCALL | _METH_KEYWORDS
    definition = _MethodDefinition(function.__name__.encode(), address, flags, _documentation(function).encode())
    _permanent.extend([definition, function, learner, names])
    return _construct("PyDescr_NewMethod", id(kind), ctypes.addressof(definition))
