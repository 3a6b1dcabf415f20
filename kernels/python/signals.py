"""Keeps the handlers of signals out of a call, as a call that is all C does.

Python runs a handler wherever its main thread next runs Python code, and a call may run some to make a plan or to look
into a wait. So `dropin/signals.py` wraps each handler in `handle_signal`, which inside such a call only notes it.
When the call has returned, Python's own queue of pending calls runs the handlers that were noted.
"""

from ringcoll.kernels.dialect.builtins import call, own
from ringcoll.kernels.dialect.functions import compiled, entry, inlined, static, with_gil
from ringcoll.kernels.dialect.libc import pthread_self
from ringcoll.kernels.dialect.types import NULL, Address, CInt, Owned
from ringcoll.kernels.layouts.python import Invocation, Signals
from ringcoll.kernels.python.capi import (
    Py_AddPendingCall,
    PyDict_DelItem,
    PyDict_GetItemWithError,
    PyDict_SetItem,
    PyEval_GetFrame,
    PyLong_FromLong,
    PyObject_Size,
    PyObject_Vectorcall,
)
from ringcoll.kernels.python.objects import call_replaced, none, values_of

_SIGNALS, _MOST_SIGNALS = static(Signals), 65


@inlined
@with_gil
def defer_signals() -> bool:
    """Returns what to give `allow_signals`."""
    if pthread_self() != _SIGNALS.main_thread:
        return False
    if not _SIGNALS.are_handlers_wrapped:
        call(_SIGNALS.wrap_handlers)
    _SIGNALS.depth += 1
    return True


@entry
@with_gil
def run_deferred_handlers(unused: Address) -> CInt:
    if _SIGNALS.depth:  # the next call has begun, and will ask again
        return 0
    try:
        for number in range(1, _MOST_SIGNALS):
            key = PyLong_FromLong(number)
            due = PyDict_GetItemWithError(_SIGNALS.deferred, key)
            if due:
                handler = own(due)
                PyDict_DelItem(_SIGNALS.deferred, key)
                call(handler, key, PyEval_GetFrame())
    finally:
        _SIGNALS.has_deferred = PyObject_Size(_SIGNALS.deferred) > 0
        _schedule()
    return 0


@compiled
def _schedule() -> None:
    if _SIGNALS.has_deferred and not _SIGNALS.depth:
        Py_AddPendingCall(run_deferred_handlers, NULL)


@inlined
@compiled
def allow_signals(were_deferred: bool) -> None:
    if were_deferred:
        _SIGNALS.depth -= 1
        _schedule()


@with_gil
def _call_owner(invocation: Invocation) -> Owned:
    return PyObject_Vectorcall(invocation.owner, invocation.vector, invocation.count, invocation.keywords)


@entry
@with_gil
def handle_signal(invocation: Invocation) -> Owned:
    """Bound to a program's handler."""
    if not (_SIGNALS.depth and invocation.count):
        return _call_owner(invocation)
    PyDict_SetItem(_SIGNALS.deferred, values_of(invocation)[0], invocation.owner)
    _SIGNALS.has_deferred = True
    return none()


@entry
@with_gil
def uninterrupted_function(invocation: Invocation) -> Owned:
    """Bound to a Python function."""
    deferred = defer_signals()
    try:
        return _call_owner(invocation)
    finally:
        allow_signals(deferred)


@entry
@with_gil
def uninterrupted_method(invocation: Invocation) -> Owned:
    deferred = defer_signals()
    try:
        return call_replaced(invocation)
    finally:
        allow_signals(deferred)
