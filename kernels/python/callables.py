"""Makes Python callables of the compiled entries."""

import ctypes
import inspect
import sys
from collections.abc import Callable, Sequence
from itertools import count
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


def _construct(name: str, *arguments: int | None) -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * len(arguments))
    return prototype((name, ctypes.pythonapi))(*arguments)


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


def _is_literal(default: object) -> bool:
    return default is inspect.Parameter.empty or isinstance(default, str | int | None)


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
    parameters = list(inspect.signature(function).parameters.values())
    is_bound = inspect.ismethod(function)
    parameters = parameters[0 if is_bound else 1 :]
    placed = [(each, place) for each in parameters if (place := place_of(each.name)) is not None]
    record = Method(
        address_of(entry),
        kind,
        function=forever(function.__func__ if is_bound else function),  # type: ignore[attr-defined]
        names=lasting_words([forever(sys.intern(each.name)) for each, _ in placed]),
        places=lasting_words([place for _, place in placed]),
        parameter_count=len(placed),
        positional_count=sum(each.kind is each.POSITIONAL_OR_KEYWORD for each, _ in placed),
        required=sum(1 << place for each, place in placed if each.default is each.empty),
        **fields,
    )
    # A built-in's signature is the first line of its documentation, and can hold only literals.
    plain = [p.replace(annotation=p.empty, default=p.default if _is_literal(p.default) else ...) for p in parameters]
    listed = str(inspect.Signature(plain))[1:].replace("=Ellipsis", "=...")
    documentation = f"{function.__name__}($self, {listed}\n--\n\n{function.__doc__ or ''}"
    maker = "PyDescr_NewClassMethod" if is_bound else "PyDescr_NewMethod"
    return _construct(maker, id(owner), _define(function.__name__, documentation, record))
