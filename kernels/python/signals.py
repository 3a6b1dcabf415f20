"""Keeps a signal's handler out of a call, or else sees to it that its exception comes out of the call.

Python runs a handler wherever its main thread next runs Python code, and a call may run some to make a plan or to look
into a wait. So `runtime/signals.py` wraps each handler in `handle_signal`.

Inside a call of the drop-in, that only notes the signal. When the call has returned, Python's own queue of pending
calls runs the handlers that were noted. Inside a call of `Communicator` the handler runs, and its exception is noted,
as the Python code that it lands in might take it for an error of its own.
"""

from ringcoll.kernels.dialect.builtins import call, own
from ringcoll.kernels.dialect.functions import compiled, entry, inlined, static, with_gil
from ringcoll.kernels.dialect.libc import pthread_self
from ringcoll.kernels.dialect.machine import object_address
from ringcoll.kernels.dialect.types import NULL, Address, Borrowed, CInt, Owned, Raised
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
def _is_main_thread() -> bool:
    """Only that runs handlers, and only that can wrap those that were set before ringcoll was loaded."""
    if pthread_self() != _SIGNALS.main_thread:
        return False
    if not _SIGNALS.are_handlers_wrapped:
        call(_SIGNALS.wrap_handlers)
    return True


@inlined
@with_gil
def defer_signals() -> bool:
    """Returns what to give `allow_signals`."""
    if not _is_main_thread():
        return False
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
        try:
            return _call_owner(invocation)
        except Raised as error:
            if _SIGNALS.watchers:
                _SIGNALS.raised, _SIGNALS.last_raised = error, object_address(error)
            raise error
    PyDict_SetItem(_SIGNALS.deferred, values_of(invocation)[0], invocation.owner)
    _SIGNALS.has_deferred = True
    return none()


@with_gil
def _raise_handlers_error() -> None:
    error = _SIGNALS.raised
    _SIGNALS.watchers -= 1
    if not _SIGNALS.watchers:
        _SIGNALS.raised = None
    if error:
        raise error


@entry
@with_gil
def interruptible_function(invocation: Invocation) -> Owned:
    """Bound to a Python function. If a handler raises inside that, so does this, whatever the function makes of it."""
    if not _is_main_thread():
        return _call_owner(invocation)
    _SIGNALS.watchers, _SIGNALS.last_raised = _SIGNALS.watchers + 1, NULL
    try:
        return _call_owner(invocation)
    finally:
        _raise_handlers_error()


@with_gil
def is_from_handler(error: Borrowed) -> bool:
    """Of an exception that has just come out of an interruptible function."""
    return object_address(error) == _SIGNALS.last_raised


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
