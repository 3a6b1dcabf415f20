"""Small questions about Python's objects, and the binding of a call's arguments to its parameters."""

from ringcoll.kernels.dialect.builtins import address_of, own, rows, rows_on_stack, view
from ringcoll.kernels.dialect.functions import CHECKED, compiled, inlined, static, with_gil
from ringcoll.kernels.dialect.libc import HOLDINGS
from ringcoll.kernels.dialect.machine import atomic_add, object_address
from ringcoll.kernels.dialect.records import size_of
from ringcoll.kernels.dialect.types import Address, Borrowed, Owned, Span
from ringcoll.kernels.layouts.cpython import Export, Format, ObjectHeader
from ringcoll.kernels.layouts.index import BUCKETS, Buckets, Listing
from ringcoll.kernels.layouts.python import Arguments, Interpreter, Invocation, Method, Slot
from ringcoll.kernels.python.capi import (
    Py_IncRef,
    PyBuffer_Release,
    PyList_GetItem,
    PyList_Size,
    PyLong_AsLong,
    PyMethod_New,
    PyObject_GetBuffer,
    PyObject_IsTrue,
    PyObject_Vectorcall,
    PySet_Contains,
    PyTuple_GetItem,
    PyTuple_Size,
    PyType_IsSubtype,
    PyUnicode_Compare,
)

PYTHON = static(Interpreter)
_PLACES, _STACK_ARGUMENTS = size_of(Arguments) // 8, 8


@inlined
@with_gil
def type_of(value: Borrowed) -> Borrowed:
    return view(ObjectHeader, object_address(value)).type


@inlined
@with_gil
def is_instance(value: Borrowed, kind: Borrowed) -> bool:
    return type_of(value) is kind or PyType_IsSubtype(type_of(value), kind) != 0


@with_gil
def has_type_in(value: Borrowed, kinds: Borrowed) -> bool:
    return PySet_Contains(kinds, type_of(value)) != 0


@inlined
@with_gil
def given(argument: Borrowed | None) -> Borrowed | None:
    """Null for an argument that is left out or is None."""
    return None if argument is PYTHON.none else argument


@inlined
@with_gil
def is_true(argument: Borrowed | None) -> bool:
    return argument is not None and PyObject_IsTrue(argument) != 0


@with_gil
def as_address(number: Borrowed) -> Address:
    return Address(PyLong_AsLong(number))


@with_gil
def length_of(sequence: Borrowed) -> int:
    """Of a list or a tuple."""
    return PyList_Size(sequence) if is_instance(sequence, PYTHON.list_type) else PyTuple_Size(sequence)


@with_gil
def item_of(sequence: Borrowed, index: int) -> Borrowed:
    """Of a list or a tuple."""
    is_tuple = type_of(sequence) is PYTHON.tuple_type or not is_instance(sequence, PYTHON.list_type)
    return PyTuple_GetItem(sequence, index) if is_tuple else PyList_GetItem(sequence, index)


@with_gil
def slot_of(owner: Borrowed, offset: int) -> Borrowed | None:
    return view(Slot, object_address(owner) + offset).value


@with_gil
def set_slot(owner: Borrowed, offset: int, value: Borrowed) -> None:
    """Fill a slot that is empty."""
    assert not slot_of(owner, offset)
    Py_IncRef(value)
    view(Slot, object_address(owner) + offset).value = value


@with_gil
def export_buffer(value: Borrowed, export: Export, flags: int) -> None:
    assert not export.exporter
    PyObject_GetBuffer(value, export, flags)
    if CHECKED and export.exporter:
        atomic_add(HOLDINGS.references, 1)


@inlined
@with_gil
def release_export(export: Export) -> None:
    if export.exporter:
        if CHECKED:
            atomic_add(HOLDINGS.references, -1)
        PyBuffer_Release(export)


@compiled
def format_letter(export: Export) -> int:
    """Zero unless the format is one letter."""
    if not export.format:
        return 0
    text = view(Format, export.format)
    return text.first & 127 if text.first and not text.second else 0


@compiled
def first_listed(buckets: Buckets, key: int) -> Listing | None:
    """The start of the chain that `index.bucket_of` gives."""
    return buckets[(key ^ key >> 6 ^ key >> 14) & (BUCKETS - 1)]


@inlined
@compiled
def find(buckets: Buckets, key: int) -> Listing | None:
    listing = first_listed(buckets, key)
    while listing and listing.key != key:
        listing = listing.next
    return listing


@inlined
@with_gil
def values_of(invocation: Invocation) -> Span[Borrowed]:
    """The arguments by position, and then those by keyword."""
    keywords = invocation.keywords
    return rows(Borrowed, invocation.vector, invocation.count + (PyTuple_Size(keywords) if keywords else 0))


@with_gil
def _parameter_named(method: Method, name: Borrowed) -> int:
    for index, known in enumerate(method.names):
        if known is name:
            return index
    for index, known in enumerate(method.names):  # a name that was made at run time is not interned
        if PyUnicode_Compare(known, name) == 0:
            return index
    return -1


@inlined
@with_gil
def bind_arguments(invocation: Invocation, arguments: Arguments) -> bool:
    """Returns False if they do not fit the signature."""
    method, keywords, bound = invocation.method, invocation.keywords, 0
    if invocation.count > method.positional_count:
        return False
    for index, value in enumerate(values_of(invocation)):
        parameter = index
        if keywords and index >= invocation.count:
            parameter = _parameter_named(method, PyTuple_GetItem(keywords, index - invocation.count))
        if parameter < 0 or bound >> method.places[parameter] & 1:
            return False
        rows(Borrowed, address_of(arguments), _PLACES)[method.places[parameter]] = value
        bound |= 1 << method.places[parameter]
    return bound & method.required == method.required


@with_gil
def call_on(function: Borrowed, owner: Borrowed, invocation: Invocation) -> Owned:
    """Call a function as a method of `owner`, with an invocation's arguments."""
    values, room = values_of(invocation), rows_on_stack(Borrowed, _STACK_ARGUMENTS)
    if len(values) >= _STACK_ARGUMENTS:
        return PyObject_Vectorcall(PyMethod_New(function, owner), values.address, invocation.count, invocation.keywords)
    room[0] = owner
    for index, value in enumerate(values):
        room[index + 1] = value
    return PyObject_Vectorcall(function, room.address, invocation.count + 1, invocation.keywords)


@with_gil
def call_replaced(invocation: Invocation) -> Owned:
    """Make the call as if the method had not been compiled."""
    return call_on(invocation.method.function, invocation.owner, invocation)


@inlined
@with_gil
def none() -> Owned:
    return own(PYTHON.none)
