"""What `raise`, `except` and f-strings become. `build/syntax.py` writes the calls of these."""

from ringcoll.kernels.dialect.builtins import address_of, adopt, on_stack, own, view
from ringcoll.kernels.dialect.functions import c_function, python_api, static, with_gil
from ringcoll.kernels.dialect.machine import object_address
from ringcoll.kernels.dialect.records import Record
from ringcoll.kernels.dialect.types import Address, Borrowed, CInt, Owned, Raised
from ringcoll.kernels.layouts.cpython import ExceptionClasses, ObjectHeader

_CLASSES = static(ExceptionClasses)


class _Indicator(Record):
    """The three parts of the exception that a thread is raising."""

    kind: Borrowed
    value: Borrowed
    traceback: Borrowed | None


# fmt: off
@c_function
def PyErr_Fetch(kind: Address, value: Address, traceback: Address) -> None: ...
@c_function
def PyErr_NormalizeException(kind: Address, value: Address, traceback: Address) -> None: ...
@c_function
def PyErr_Restore(kind: Owned, value: Owned, traceback: Owned | None) -> None: ...
@c_function
def PyErr_GivenExceptionMatches(error: Borrowed, kind: Borrowed) -> CInt: ...
@c_function
def PyException_GetTraceback(error: Borrowed) -> Owned | None: ...
@python_api
def PyException_SetTraceback(error: Borrowed, traceback: Borrowed) -> CInt: ...
@python_api
def PyMapping_GetItemString(mapping: Borrowed, key: str) -> Owned: ...
@python_api
def PyObject_GetAttrString(owner: Borrowed, name: str) -> Owned: ...
@python_api
def PyUnicode_FromString(text: str) -> Owned: ...
# fmt: on


@with_gil
def take_error() -> Raised:
    """The exception that is being raised, which then no longer is."""
    parts = on_stack(_Indicator)
    first = address_of(parts)
    PyErr_Fetch(first, first + 8, first + 16)
    PyErr_NormalizeException(first, first + 8, first + 16)
    adopt(parts.kind)
    error, traceback = adopt(parts.value), parts.traceback
    if traceback:
        PyException_SetTraceback(error, adopt(traceback))
    return error  # type: ignore[return-value]


@with_gil
def set_error(error: Borrowed) -> None:
    PyErr_Restore(own(view(ObjectHeader, object_address(error)).type), own(error), PyException_GetTraceback(error))


@with_gil
def exception_class(name: str) -> Owned:
    return PyMapping_GetItemString(_CLASSES.by_name, name)


@with_gil
def is_exception(error: Borrowed, name: str) -> bool:
    return PyErr_GivenExceptionMatches(error, exception_class(name)) != 0


@with_gil
def formatter(template: str) -> Owned:
    return PyObject_GetAttrString(PyUnicode_FromString(template), "format")
