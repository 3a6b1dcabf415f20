"""Wraps the program's signal handlers, so that calls control them. `kernels/python/signals.py` says how."""

import _signal  # type: ignore[import-not-found]
import ctypes
import threading
import weakref
from collections.abc import Callable
from functools import wraps
from types import BuiltinFunctionType
from typing import Any, TypeVar, cast

from ringcoll.kernels.cache import static_record
from ringcoll.kernels.layouts.python import Signals
from ringcoll.kernels.python.callables import compiled_function, fill_forever

_SIGACTION_BYTES = 256  # more than any `struct sigaction`
_set_handler, _get_handler = _signal.signal, _signal.getsignal
_libc = ctypes.PyDLL(None)
_watched: "dict[int, weakref.ref[object]]" = {}

F = TypeVar("F", bound=Callable[..., Any])


def uninterrupted(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with the handlers of signals deferred until it has returned."""
    return compiled_function("uninterrupted_function", function)


def interruptible(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, made to raise whatever a signal's handler raises inside it."""
    return compiled_function("interruptible_function", function)


def interruptible_method(method: F) -> F:
    """The same as a decorator. The compiled code is loaded only when the method is called."""
    return cast(F, wraps(method)(lambda *arguments, **keywords: interruptible(method)(*arguments, **keywords)))


def when_freed(value: object, function: Callable[[], None]) -> None:
    """As `weakref.finalize`, in which Python would ignore a handler's exception. It does not run at exit."""

    def finish(reference: "weakref.ref[object]") -> None:
        del _watched[id(reference)]
        function()

    reference = weakref.ref(value, uninterrupted(finish))
    _watched[id(reference)] = reference


def _wrapped(handler: Any) -> Any:
    return compiled_function("handle_signal", _unwrapped(handler)) if callable(handler) else handler


def _unwrapped(handler: Any) -> Any:
    is_wrapped = type(handler) is BuiltinFunctionType and handler.__name__ == "handle_signal"
    return handler.__self__ if is_wrapped else handler


@wraps(_set_handler)
def _signal_wrapped(number: int, handler: Any, /) -> Any:
    return _unwrapped(_set_handler(number, _wrapped(handler)))


@wraps(_get_handler)
def _getsignal_unwrapped(number: int, /) -> Any:
    return _unwrapped(_get_handler(number))


def _wrap_handlers() -> None:
    """Those that were set before. Setting one again resets what C code has done to its signal, so that is put back."""
    for number in _signal.valid_signals():
        if callable(handler := _get_handler(number)):
            action = ctypes.create_string_buffer(_SIGACTION_BYTES)
            _libc.sigaction(number, None, action)
            try:
                _set_handler(number, _wrapped(handler))
            finally:
                _libc.sigaction(number, action, None)
    static_record(Signals).are_handlers_wrapped = True


def install_signals() -> None:
    """Any thread may call this. Only the main one can set handlers, so it wraps them at its first call."""
    main = threading.main_thread().ident
    fill_forever(static_record(Signals), main_thread=main, deferred={}, wrap_handlers=_wrap_handlers)
    vars(_signal).update(signal=_signal_wrapped, getsignal=_getsignal_unwrapped)  # which the module `signal` calls
